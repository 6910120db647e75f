"""Tables of English abbreviations, symbols, units and currencies. Each lists its readings, the likeliest first."""

# ruff: noqa: SIM905 - a line of words is easier to read than a list

from typing import NamedTuple

from gtc_k2.text.spoken.forms import Readings, ranked


def _table(entries: str) -> dict[str, Readings]:
    """A table from entries such as ``lb lbs=pounds|pound``, which semicolons separate."""
    rows = (entry.strip().rsplit("=", 1) for entry in entries.split(";"))
    return {key: ranked(readings) for keys, readings in rows for key in keys.split()}


class Currency(NamedTuple):
    """The names of a currency and of its hundredth, with the country that a speaker may add."""

    one: str
    several: str
    cent: str = ""
    cents: str = ""
    country: str = ""


MONTHS = "january february march april may june july august september october november december".split()
MONTH_ABBREVIATIONS = {month[:3]: month for month in MONTHS if month != "may"} | {"sept": "september"}
SCALES = frozenset(["hundred", "thousand", "million", "billion", "trillion", "lakh", "crore"])

ABBREVIATIONS = _table(
    """mr=mister|mr; mrs=missus|mrs|misses; ms=miss|miz|ms; dr=doctor|drive|dr; prof=professor|prof; jr=junior;
    sr=senior; st=saint|street|st; mt=mount; ave=avenue|ave; blvd=boulevard; rd=road; hwy=highway; capt=captain;
    lt=lieutenant; sgt=sergeant; dept=department; govt=government; inc=inc|incorporated|ink; ltd=limited|l t d;
    corp=corp|corporation; bros=brothers|bros; etc=et cetera|etcetera|etc; vs=versus|v s|vs;
    approx=approximately|approx; e.g=for example|e g; i.e=i e|that is; ok=okay|ok|o k; phd ph.d=p h d|phd;
    w/o=without; n/a=n a|not applicable; aaa=triple a|a a a;
    yoy y/y=year over year|year on year|y o y; qoq q/q=quarter over quarter|quarter on quarter|q o q;
    ytd=year to date|y t d; fy=f y|fiscal year|fiscal|fy; www=w w w|www; bps=basis points|bips|b p s"""
)
# Without their full stop, these are words or names.
DOTTED_ABBREVIATIONS = _table(
    """co=co|company; gen=gen|general; gov=governor|gov; sen=senator|sen; rep=rep|representative; rev=reverend|rev;
    col=colonel|col; ft=fort|feet; v=v|versus; est=established|estimated|est; mon=monday|mon; tue tues=tuesday;
    wed=wed|wednesday; thu thur thurs=thursday; fri=friday"""
)
BEFORE_NUMBERS = _table(
    "no=number|no; nos=numbers; vol=volume; fig=figure|fig; p=page|p; pp=pages; ch=chapter; sec=section; ext=extension"
)
SYMBOLS = _table(
    """&=and; @=at; +=plus; ==equals|equal to|is; %=percent|per cent; \u2030=per mille; #=number|hash|pound|hashtag|;
    \u00b0=degrees|degree; \u00d7=times|by; \u00f7=divided by|over; \u00b1=plus or minus|plus minus; \u00a7=section;
    ~ \u2248=about|approximately|; $=dollars|dollar; \u20ac=euros|euro; \u00a3=pounds|pound; \u00a5=yen|yuan;
    \u00a2=cents|cent; \u00b2=squared|two; \u00b3=cubed|three; /=|slash|or|per; _=|underscore;
    *=|star|times|asterisk; <=less than|under|below; >=more than|greater than|over|above"""
)
SCALE_ABBREVIATIONS = _table(
    "k=thousand|k; m mm mn mln mil=million|mil|m; b bn bln=billion|b; t tn trn=trillion; cr=crore"
)
# After a number. The keys are in lower case, unless the case tells two units apart.
UNITS = _table(
    """%=percent|per cent; \u00a2=cents|cent; \u00b0=degrees|degree; x \u00d7=times|x; am a.m=a m|am; pm p.m=p m|pm;
    \u00b0c=degrees celsius|degrees|degrees c|degrees centigrade|degree celsius|celsius;
    \u00b0f=degrees fahrenheit|degrees|degrees f|degree fahrenheit|fahrenheit;
    k=k|thousand; M=million|m; m=meters|million|metres|meter|metre|m; B=b|billion; mn mln=million; bn bln=billion;
    km=kilometers|kilometres|kilometer|kilometre|k m|k; cm=centimeters|centimetres|centimeter|centimetre|c m;
    mm=millimeters|millimetres|millimeter|millimetre|m m|million; nm=nanometers|nanometer|nanometres|nanometre|n m;
    mi=miles|mile; ft=feet|foot; yd yds=yards|yard; sq=square; sqft=square feet|square foot;
    m\u00b2 m2 sqm=square meters|square metres|square meter|square metre; m\u00b3=cubic meters|cubic metres|cubic meter;
    km\u00b2 km2=square kilometers|square kilometres|square kilometer; ha=hectares|hectare;
    kg=kilograms|kilos|kilogram|kilo|k g; g=grams|gram|g; G=g; mg=milligrams|milligram|m g;
    \u00b5g \u03bcg mcg=micrograms|microgram; lb lbs=pounds|pound; oz=ounces|ounce; l=liters|litres|liter|litre|l;
    ml=milliliters|millilitres|milliliter|m l|mils; gal=gallons|gallon; tsp=teaspoons|teaspoon;
    tbsp=tablespoons|tablespoon; bbl=barrels|barrel; mph=miles per hour|miles an hour|m p h|mile an hour;
    km/h kph kmh=kilometers per hour|kilometres per hour|kilometers an hour|kilometres an hour|k p h;
    m/s=meters per second|metres per second; h hr hrs=hours|hour|h; min mins=minutes|minute|min;
    sec secs=seconds|second|sec; ms=milliseconds|millisecond|m s; yr yrs=years|year; hz=hertz; khz=kilohertz;
    mhz=megahertz; ghz=gigahertz; db=decibels|d b|decibel; kb=kilobytes|kilobyte|k b; mb=megabytes|megabyte|m b|megs;
    gb=gigabytes|gigabyte|gigs|gig|g b; tb=terabytes|terabyte|t b; mbps=megabits per second|megabits|megabit|m b p s;
    gbps=gigabits per second|gigabits|gigabit|gig; W=watts|watt|w; V=volts|volt|v; kv=kilovolts|kilovolt|k v;
    kw=kilowatts|kilowatt|k w; mw=megawatts|megawatt|m w; gw=gigawatts|gigawatt; kwh=kilowatt hours|kilowatt hour;
    mwh=megawatt hours|megawatt hour; gwh=gigawatt hours|gigawatt hour; hp=horsepower|h p; kcal=calories|kilocalories;
    bp bps=basis points|bips|basis point|b p s; pp ppt=percentage points|percentage point|points; pt pts=points|point;
    p=p|pence"""
)

_DOLLAR = Currency("dollar", "dollars", "cent", "cents")
CURRENCIES = {
    symbol: currency
    for symbols, currency in [
        ("$", _DOLLAR),
        ("US$ USD", _DOLLAR._replace(country="u s")),
        ("C$ CA$ CAD", _DOLLAR._replace(country="canadian")),
        ("A$ AU$ AUD", _DOLLAR._replace(country="australian")),
        ("HK$ HKD", _DOLLAR._replace(country="hong kong")),
        ("S$ SGD", _DOLLAR._replace(country="singapore")),
        ("NZ$ NZD", _DOLLAR._replace(country="new zealand")),
        ("\u20ac EUR", Currency("euro", "euros", "cent", "cents")),
        ("\u00a3 GBP", Currency("pound", "pounds", "penny", "pence")),
        ("\u00a5 JPY", Currency("yen", "yen")),
        ("RMB CNY", Currency("yuan", "r m b")),
        ("\u20b9 INR Rs", Currency("rupee", "rupees", "paisa", "paise")),
        ("\u20a9 KRW", Currency("won", "won")),
        ("R$ BRL", Currency("real", "reais")),
        ("CHF", Currency("franc", "francs", country="swiss")),
    ]
    for symbol in symbols.split()
}

# These have vowels, but are spelled out even where the whole text is in capitals.
INITIALISMS = frozenset("AI API ATM CEO CFO CIA CPU CTO DNA EPS EU FBI FDA GPU IBM IPO IRS UK USA USB".split())
# These are also written without their hyphen.
PREFIXES = frozenset("anti co de e mid multi non pre re semi sub".split())
DOMAINS = frozenset("ai co com edu gov io net org uk".split())
