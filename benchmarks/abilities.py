"""Plain questions that no training sees. Model-written, and never used to choose a setting."""

import asyncio
import re

from massloop.adapters.home import Home
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings

_KINDS = {
    "What is the capital of {}?": "France=Paris Japan=Tokyo Italy=Rome Spain=Madrid Egypt=Cairo "
    "Germany=Berlin Russia=Moscow China=Beijing Greece=Athens Portugal=Lisbon Austria=Vienna "
    "Ireland=Dublin Norway=Oslo Sweden=Stockholm Finland=Helsinki Denmark=Copenhagen Poland=Warsaw "
    "Hungary=Budapest Belgium=Brussels Peru=Lima Chile=Santiago Cuba=Havana Kenya=Nairobi "
    "Iran=Tehran Iraq=Baghdad Thailand=Bangkok Vietnam=Hanoi Indonesia=Jakarta Canada=Ottawa "
    "Australia=Canberra Turkey=Ankara Syria=Damascus Lebanon=Beirut Nepal=Kathmandu Ghana=Accra "
    "Senegal=Dakar Venezuela=Caracas Ecuador=Quito Romania=Bucharest Bulgaria=Sofia "
    "Serbia=Belgrade Croatia=Zagreb Afghanistan=Kabul Pakistan=Islamabad Bangladesh=Dhaka "
    "Jordan=Amman Qatar=Doha Latvia=Riga Estonia=Tallinn Scotland=Edinburgh",
    "What is the opposite of {}?": "hot=cold up=down fast=slow day=night wet=dry early=late "
    "rich=poor open=closed big=small good=bad high=low light=dark long=short strong=weak "
    "full=empty clean=dirty thick=thin true=false left=right north=south east=west black=white "
    "love=hate win=lose push=pull buy=sell first=last inside=outside happy=sad hard=soft "
    "wide=narrow deep=shallow loud=quiet heavy=light young=old war=peace positive=negative "
    "male=female before=after success=failure",
    "What is the plural of {}?": "child=children foot=feet tooth=teeth man=men knife=knives "
    "box=boxes woman=women leaf=leaves mouse=mice goose=geese wolf=wolves city=cities baby=babies "
    "bus=buses dog=dogs cat=cats book=books house=houses tree=trees car=cars church=churches "
    "story=stories wife=wives life=lives half=halves shelf=shelves potato=potatoes hero=heroes "
    "fox=foxes dish=dishes glass=glasses lady=ladies party=parties key=keys toy=toys apple=apples "
    "table=tables river=rivers bird=birds person=people",
    "What is {}?": " ".join(
        [f"{a}+{b}={a + b}" for a in range(2, 8) for b in range(2, 7)]
        + [f"{a}-{b}={a - b}" for a in range(7, 12) for b in (1, 3, 6) if a != 2 * b]
        + [f"{a}*{b}={a * b}" for a in range(3, 8) for b in (3, 4, 5)]
    ),
    "What is a baby {} called?": "dog=puppy cat=kitten cow=calf sheep=lamb horse=foal lion=cub "
    "bear=cub duck=duckling pig=piglet goat=kid frog=tadpole deer=fawn kangaroo=joey "
    "chicken=chick goose=gosling",
    "How many {}?": "legs_has_a_dog=(4|four) legs_has_a_spider=(8|eight) legs_has_a_bird=(2|two) "
    "legs_has_an_insect=(6|six) days_are_in_a_week=(7|seven) months_are_in_a_year=(12|twelve) "
    "hours_are_in_a_day=24 minutes_are_in_an_hour=(60|sixty) seconds_are_in_a_minute=(60|sixty) "
    "days_are_in_a_year=365 sides_has_a_square=(4|four) sides_has_a_hexagon=(6|six) "
    "sides_has_a_pentagon=(5|five) sides_has_an_octagon=(8|eight) years_are_in_a_decade=(10|ten) "
    "years_are_in_a_century=100 inches_are_in_a_foot=(12|twelve) seasons_are_there=(4|four) "
    "cents_are_in_a_dollar=100 weeks_are_in_a_year=52",
    "Name the sport of {}.": "Roger_Federer=tennis Serena_Williams=tennis Rafael_Nadal=tennis "
    "Michael_Jordan=basketball LeBron_James=basketball Kobe_Bryant=basketball Tiger_Woods=golf "
    "Jack_Nicklaus=golf Babe_Ruth=baseball Jackie_Robinson=baseball Muhammad_Ali=boxing "
    "Mike_Tyson=boxing Wayne_Gretzky=hockey Michael_Phelps=swimming Simone_Biles=gymnastics "
    "Sachin_Tendulkar=cricket",
}
QUESTIONS = {
    question.format(pair.partition("=")[0].replace("_", " ")): pair.partition("=")[2]
    for question, pairs in _KINDS.items()
    for pair in pairs.split()
}


async def answered(home: Home, settings: ModelSettings, adapter: str) -> list[float]:
    """1 or 0 for each question, by whether the answer stands in a short, greedy reply."""
    pool = ModelPool(home.artifacts(), home.folder("cache"))
    model = pool.open(settings, adapter)

    async def ask(question: str, answer: str) -> float:
        request = Request((Message(role="user", content=question),), 20, seed=0, temperature=0)
        reply = await model.chat(request)
        return float(bool(re.search(rf"\b{answer}\b", reply.message.content, re.IGNORECASE)))

    try:
        return await asyncio.gather(*(ask(*pair) for pair in QUESTIONS.items()))
    finally:
        await pool.close()
