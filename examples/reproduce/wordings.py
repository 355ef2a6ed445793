"""The words of varied.py. Commas separate words, bars separate sentences, and a slash, forms."""

from typing import NamedTuple

_WOMEN = "Ada Carla Elena Gina Iris Kira Mina Olga Rosa Tara Vera Yara Zoe Bella Dina Freya Julia"
_MEN = "Ben Dev Farid Hugo Jonas Leo Noah Pablo Umar Will Amir Chen Emil Henry Ivan Kofi Oscar"
NAMES = dict.fromkeys(_WOMEN.split(), "she") | dict.fromkeys(_MEN.split(), "he")


class Counted(NamedTuple):
    things: str
    gains: str
    losses: str
    places: str


COUNTED = (
    Counted(
        "marbles,stickers,stamps,shells,coins,cards,beads,buttons,badges,toy cars,magnets,ribbons",
        "find/found,buy/bought,win/won,collect/collected,get/got,receive/received",
        "lose/lost,sell/sold,give away/gave away,throw out/threw out,donate/donated",
        "in a jar,in the drawer,in a collection,on the shelf",
    ),
    Counted(
        "muffins,rolls,pies,bagels,cookies,buns,tarts,pancakes,biscuits,cupcakes,waffles",
        "bake/baked,make/made,buy/bought,order/ordered",
        "eat/ate,sell/sold,serve/served,give away/gave away,burn/burned",
        "in the kitchen,on the counter,in the shop,at the party",
    ),
    Counted(
        "apples,pears,plums,carrots,onions,melons,lemons,peppers,cherries,beans,pumpkins",
        "pick/picked,grow/grew,buy/bought,harvest/harvested",
        "eat/ate,sell/sold,use/used,cook/cooked,throw away/threw away",
        "in the basket,on the farm,in the garden,at the market",
    ),
    Counted(
        "pencils,erasers,notebooks,books,folders,markers,magazines,envelopes,posters,maps",
        "buy/bought,borrow/borrowed,get/got,add/added,bring/brought",
        "lend/lent,lose/lost,hand out/handed out,return/returned,remove/removed",
        "in the classroom,on the desk,in the library,in the cupboard",
    ),
    Counted(
        "tulips,lilies,daisies,ferns,orchids,sunflowers,bushes,trees",
        "plant/planted,grow/grew,buy/bought,add/added",
        "cut/cut,sell/sold,dig up/dug up,give away/gave away",
        "in the garden,in the park,in the yard,by the road",
    ),
    Counted(
        "points,tokens,tickets,stars,medals,prizes",
        "earn/earned,win/won,gain/gained,get/got",
        "spend/spent,lose/lost,use/used,trade/traded",
        "in a game,at the fair,in a contest",
    ),
    Counted(
        "photos,songs,messages,videos,letters,puzzles,drawings",
        "save/saved,add/added,receive/received,download/downloaded",
        "delete/deleted,remove/removed,lose/lost",
        "on a phone,on the computer,in a folder",
    ),
    Counted(
        "hens,goats,rabbits,lambs,ponies,calves,turkeys,puppies,kittens",
        "buy/bought,adopt/adopted,bring in/brought in",
        "sell/sold,give away/gave away,set free/set free",
        "on the farm,in the barn,in the field",
    ),
)

SHADES = ("red,blue,green,yellow,white", "big,small,tiny,huge")
KINDS = (
    ("boys,girls,teachers,parents", "invite/invited,count/counted", "in the hall,on the bus"),
    ("robins,crows,owls,swans,bees,moths", "see/saw,spot/spotted", "by the lake,in a tree"),
    ("forks,spoons,plates,bowls,mugs", "wash/washed,buy/bought", "on the table,in the sink"),
    ("cups of rice,cups of milk,cups of oats,cups of water", "use/used,need/needed", "in the pot"),
    ("cans of juice,cans of soup,cans of peas,cans of oil", "open/opened,sell/sold", "in stock"),
    ("pages of art,pages of science,pages of poetry,pages of music", "read/read", "in the book"),
    ("laps,jumps,squats,stretches", "do/did,finish/finished", "in the workout"),
    ("shirts,hats,socks,scarves,coats", "wash/washed,pack/packed,have/had", "in the closet"),
)
"""Things that go together, with verbs and places that suit them."""
OCCASIONS = (
    "on Monday,on Tuesday,on Wednesday,on Thursday",
    "in the morning,in the afternoon,in the evening,at night",
    "last week,yesterday,today,the week before",
    "in May,in June,in July,in August",
    "at school,at home,at the park,at camp",
    "on the first day,on the second day,on the third day,on the fourth day",
)


class Grouping(NamedTuple):
    groups: str
    count: str
    each: str
    total: str
    aside: str
    ask_count: str
    ask_each: str
    ask_total: str


GROUPS = (
    Grouping(
        "box/boxes|bag/bags|pile/piles|row/rows|crate/crates|pack/packs|group/groups|tray/trays",
        "the {things} are in {n} equal {groups}|{who} splits the {things} into {n} equal {groups}",
        "each {group} holds {n} {things}|there are {n} {things} in each {group}"
        "|{who} puts {n} {things} in every {group}",
        "{who} has {n} {things}|there are {n} {things} {place}|there is a total of {n} {things}",
        "each {group} is {n} inches long|{other} has {n} {others}",
        "how many {groups} of {things} are there|how many {groups} do the {things} fill",
        "how many {things} are in each {group}|how many {things} go in one {group}",
        "how many {things} are there in all|how many {things} are there altogether",
    ),
    Grouping(
        "friend/friends|child/children|student/students|guest/guests|team/teams|cousin/cousins",
        "{who} shares the {things} equally among {n} {groups}|there are {n} {groups}",
        "each {group} gets {n} {things}|{who} gives {n} {things} to each {group}",
        "{who} has {n} {things} to hand out|the {groups} get {n} {things} in all",
        "each {group} stays for {n} hours|{who} keeps {n} {others}",
        "how many {groups} get {things}|how many {groups} are there",
        "how many {things} does each {group} get|what is one {group}'s share of the {things}",
        "how many {things} does {who} hand out|how many {things} do the {groups} get in all",
    ),
)
RATES = (
    Grouping(
        "day/days|week/weeks|hour/hours|minute/minutes|trip/trips|round/rounds",
        "{who} keeps it up for {n} {groups}|the work takes {n} {groups}",
        "{who} sorts {n} {things} each {group}|every {group}, {who} gets through {n} {things}",
        "{who} has {n} {things} to sort|{who} gets through {n} {things} in all",
        "{other} sorts {n} {others} each {group}|{who} is {n} years old",
        "how many {groups} do the {things} take|in how many {groups} are the {things} done",
        "how many {things} does {who} sort per {group}|how many {things} is that each {group}",
        "how many {things} does {who} sort|how many {things} does {who} get through in that time",
    ),
    Grouping(
        "pack/packs|set/sets|box/boxes|bunch/bunches",
        "{who} buys {n} {groups} of {things}|{who} wants {n} {groups} of {things}",
        "each {group} of {things} costs {n} dollars|a {group} of {things} sells for ${n}",
        "{who} spends {n} dollars on {things}|{who} pays ${n} for the {things}",
        "each {group} weighs {n} pounds|the shop is {n} miles away",
        "how many {groups} of {things} does {who} buy",
        "how much does one {group} of {things} cost|what is the price of a {group} of {things}",
        "how much does {who} pay for the {things}|how much money do the {things} cost in all",
    ),
)
