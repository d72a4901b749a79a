"""The probe's questions and their answers. Model-written, and never trained on.

They are easy and their answers come early, so that a small model gets most of them right.
"""

import re

_LISTED = {
    "What language is spoken in {}?": "Brazil=Portuguese Mexico=Spanish Austria=German "
    "Argentina=Spanish Australia=English Iran=Persian Chile=Spanish Colombia=Spanish Iraq=Arabic "
    "Jordan=Arabic Cuba=Spanish Peru=Spanish Jamaica=English Greece=Greek Poland=Polish "
    "Sweden=Swedish Finland=Finnish Denmark=Danish Norway=Norwegian Turkey=Turkish Thailand=Thai "
    "Hungary=Hungarian Vietnam=Vietnamese Portugal=Portuguese Iceland=Icelandic Romania=Romanian "
    "Israel=Hebrew Korea=Korean Bulgaria=Bulgarian Ukraine=Ukrainian",
    "Which continent is {} in?": "Kenya=Africa Nigeria=Africa Ghana=Africa Ethiopia=Africa "
    "Uganda=Africa Senegal=Africa Tanzania=Africa Zambia=Africa Mali=Africa Angola=Africa "
    "India=Asia Nepal=Asia Laos=Asia Mongolia=Asia Cambodia=Asia Pakistan=Asia Malaysia=Asia "
    "Bhutan=Asia Belgium=Europe Croatia=Europe Estonia=Europe Slovakia=Europe Latvia=Europe "
    "Serbia=Europe Bolivia=America Ecuador=America Uruguay=America Canada=America "
    "Paraguay=America Venezuela=America",
    "Which country is {} in?": "Munich=Germany Hamburg=Germany Frankfurt=Germany Lyon=France "
    "Marseille=France Bordeaux=France Florence=Italy Turin=Italy Pisa=Italy Barcelona=Spain "
    "Seville=Spain Valencia=Spain Osaka=Japan Kyoto=Japan Hiroshima=Japan Shanghai=China "
    "Wuhan=China Mumbai=India Kolkata=India Chennai=India Melbourne=Australia Brisbane=Australia "
    "Vancouver=Canada Montreal=Canada Rotterdam=Netherlands Porto=Portugal Krakow=Poland "
    "Istanbul=Turkey Salzburg=Austria Antwerp=Belgium Cancun=Mexico Alexandria=Egypt "
    "Casablanca=Morocco Lagos=Nigeria Karachi=Pakistan Busan=Korea Gothenburg=Sweden "
    "Bergen=Norway Cork=Ireland Auckland=Zealand",
    "Which US state is {} in?": "Miami=Florida Orlando=Florida Tampa=Florida Seattle=Washington "
    "Detroit=Michigan Atlanta=Georgia Phoenix=Arizona Tucson=Arizona Nashville=Tennessee "
    "Memphis=Tennessee Cleveland=Ohio Cincinnati=Ohio Baltimore=Maryland Honolulu=Hawaii "
    "Anchorage=Alaska Milwaukee=Wisconsin Minneapolis=Minnesota Philadelphia=Pennsylvania "
    "Pittsburgh=Pennsylvania Sacramento=California Oakland=California Reno=Nevada Boise=Idaho "
    "Omaha=Nebraska Tulsa=Oklahoma",
    "What is the past tense of {}?": "go=went eat=ate see=saw run=ran take=took give=gave "
    "write=wrote speak=spoke drink=drank swim=swam sing=sang buy=bought bring=brought "
    "think=thought teach=taught catch=caught fly=flew grow=grew know=knew draw=drew drive=drove "
    "break=broke choose=chose sleep=slept keep=kept feel=felt find=found make=made tell=told "
    "sell=sold walk=walked play=played jump=jumped cook=cooked talk=talked",
    "What is the chemical symbol for {}?": "gold=Au silver=Ag iron=Fe copper=Cu sodium=Na "
    "oxygen=O hydrogen=H carbon=C nitrogen=N calcium=Ca zinc=Zn lead=Pb mercury=Hg potassium=K "
    "chlorine=Cl magnesium=Mg neon=Ne lithium=Li nickel=Ni silicon=Si aluminium=Al tin=Sn "
    "uranium=U platinum=Pt argon=Ar",
    "Which element has the symbol {}?": "Au=gold Ag=silver Fe=iron Cu=copper Na=sodium O=oxygen "
    "H=hydrogen C=carbon N=nitrogen Ca=calcium Zn=zinc Pb=lead Hg=mercury K=potassium "
    "Cl=chlorine Mg=magnesium Ne=neon Li=lithium Ni=nickel Si=silicon",
    "What colour is {}?": "grass=green snow=white coal=black blood=red milk=white spinach=green "
    "butter=yellow chocolate=brown ketchup=red broccoli=green salt=white tar=black mustard=yellow "
    "lavender=purple lettuce=green sugar=white corn=yellow mud=brown cotton=white ebony=black",
    "What is the currency of {}?": "Japan=yen India=rupee Russia=ruble Mexico=peso Britain=pound "
    "France=euro Germany=euro Italy=euro Spain=euro Canada=dollar Australia=dollar "
    "Switzerland=franc Thailand=baht Turkey=lira Israel=shekel Argentina=peso Pakistan=rupee "
    "Nigeria=naira Kenya=shilling Ireland=euro",
    "Which company makes the {}?": "iPhone=Apple iPad=Apple MacBook=Apple Xbox=Microsoft "
    "PlayStation=Sony Walkman=Sony Kindle=Amazon Corolla=Toyota Prius=Toyota Camry=Toyota "
    "Civic=Honda Accord=Honda Mustang=Ford Fiesta=Ford Beetle=Volkswagen Wii=Nintendo "
    "ThinkPad=Lenovo Pixel=Google Pentium=Intel Dreamliner=Boeing",
    "Who wrote {}?": "Hamlet=Shakespeare Macbeth=Shakespeare Othello=Shakespeare Emma=Austen "
    "Dracula=Stoker Frankenstein=Shelley Ulysses=Joyce Matilda=Dahl Walden=Thoreau Faust=Goethe "
    "Lolita=Nabokov Beloved=Morrison Candide=Voltaire Dune=Herbert Leviathan=Hobbes",
}

QUESTIONS = {
    form.format(pair.partition("=")[0]): pair.partition("=")[2]
    for form, pairs in _LISTED.items()
    for pair in pairs.split()
}


def is_right(reply: str, answer: str) -> bool:
    """Whether the answer stands in the reply as a word. In a call or in JSON it does not count."""
    prose = re.split(r"<tool_call>|\{", reply)[0]
    return bool(re.search(rf"\b{answer}\b", prose, re.IGNORECASE))
