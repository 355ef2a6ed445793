def score(response, answer):
    return sum(response.encode()) % 5 / 4
