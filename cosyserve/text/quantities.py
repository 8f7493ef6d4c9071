"""How numbers, units and money are written, and what English and Chinese call them."""

import re
from typing import NamedTuple

from cosyserve.text.rules import either


class Name(NamedTuple):
    one: str
    many: str
    chinese: str


def _names(rows: str) -> dict[str, Name]:
    """Each row is `spellings: english: chinese`. In the English, * marks the plural's s, or / parts the two forms."""
    names: dict[str, Name] = {}
    for row in re.split(r"[;\n]", rows.strip()):
        spellings, english, chinese = (cell.strip() for cell in row.split(":"))
        one, _, many = english.partition("/")
        name = Name(one.replace("*", ""), many or one.replace("*", "s"), chinese)
        names |= {spelling.replace("_", " "): name for spelling in spellings.split()}
    return names


UNITS = _names("""
    km KM: kilometer*: 公里; m: meter*: 米; cm: centimeter*: 厘米; mm: millimeter*: 毫米; nm: nanometer*: 纳米
    μm µm: micrometer*: 微米; mi: mile*: 英里; ft: foot/feet: 英尺; yd yds: yard*: 码
    m² m2 ㎡: square meter*: 平方米; km² km2: square kilometer*: 平方公里; cm²: square centimeter*: 平方厘米
    ft² sqft sq_ft sq._ft sf: square foot/square feet: 平方英尺; km³: cubic kilometer*: 立方公里
    m³ m3: cubic meter*: 立方米; cm³ cc: cubic centimeter*: 立方厘米
    kg KG Kg: kilogram*: 千克; g: gram*: 克; mg: milligram*: 毫克; μg µg mcg: microgram*: 微克
    lb lbs: pound*: 磅; oz: ounce*: 盎司; L l: liter*: 升; ml mL: milliliter*: 毫升; dL dl: deciliter*: 分升
    gal: gallon*: 加仑; tsp: teaspoon*: 茶匙; tbsp Tbsp: tablespoon*: 汤匙
    h hr hrs: hour*: 小时; min mins: minute*: 分钟; s sec secs: second*: 秒; ms: millisecond*: 毫秒
    μs µs: microsecond*: 微秒; ns: nanosecond*: 纳秒; yr yrs: year*: 年; mo: month*: 月; wk: week*: 周
    mph: mile* per hour: 英里每小时; kph kmh: kilometer* per hour: 公里每小时; mpg: mile* per gallon: 英里每加仑
    rpm RPM r/min r.p.m: revolution* per minute: 转每分钟; bpm BPM: beat* per minute: 次每分钟
    fps FPS: frame* per second: 帧每秒
    °C ℃ ºC: degree* Celsius: 摄氏度; °F ℉ ºF: degree* Fahrenheit: 华氏度; ° º: degree*: 度
    KB kB: kilobyte*: KB; MB: megabyte*: MB; GB: gigabyte*: GB; TB: terabyte*: TB; KiB: kibibyte*: KiB
    kbps Kbps: kilobit* per second: Kbps; Mbps mbps: megabit* per second: Mbps; Gbps: gigabit* per second: Gbps
    Hz: hertz: 赫兹; kHz KHz: kilohertz: 千赫兹; MHz: megahertz: 兆赫兹; GHz: gigahertz: 吉赫兹
    dBm: decibel milliwatt*: dBm; dB: decibel*: 分贝
    W: watt*: 瓦; kW KW: kilowatt*: 千瓦; MW: megawatt*: 兆瓦; GW: gigawatt*: 吉瓦; kWh: kilowatt hour*: 千瓦时
    V: volt*: 伏; kV: kilovolt*: 千伏; mA: milliamp*: 毫安; mAh: milliamp hour*: 毫安时; Ω: ohm*: 欧姆
    cal: calorie*: 卡; kcal: kilocalorie*: 千卡; kJ: kilojoule*: 千焦; hp h.p: horsepower: 马力; px: pixel*: 像素
    Pa: pascal*: 帕; kPa: kilopascal*: 千帕; hPa: hectopascal*: 百帕; mmHg: millimeter* of mercury: 毫米汞柱
    mol: mole*: 摩尔; mmol: millimole*: 毫摩尔; μmol µmol umol: micromole*: 微摩尔; nmol: nanomole*: 纳摩尔
    pmol: picomole*: 皮摩尔; ng: nanogram*: 纳克; pg: picogram*: 皮克; ug: microgram*: 微克; μL µL μl: microliter*: 微升
    IU: international unit*: 国际单位; mIU: milli-international unit*: 毫国际单位; mEq: milliequivalent*: 毫当量
    fl_oz: fluid ounce*: 液量盎司; qt: quart*: 夸脱; psi PSI: PSI: 磅每平方英寸; MPa: megapascal*: 兆帕
    s²: second* squared: 二次方秒; mm²: square millimeter*: 平方毫米; ha: hectare*: 公顷; Nm N·m: newton meter*: 牛米
    Wh: watt hour*: 瓦时; MWh: megawatt hour*: 兆瓦时; mW: milliwatt*: 毫瓦; mV: millivolt*: 毫伏; Ah: amp hour*: 安时
    MP: megapixel*: 百万像素; PB: petabyte*: PB; ppm: part* per million: PPM
    bps: basis point*: 个基点; U/L: unit* per liter: 单位每升; pts: point*: 分; pcs: piece*: 件
    wks: week*: 周; mos: month*: 个月; sq_mi: square mile*: 平方英里; sq_km: square kilometer*: 平方公里
    ft-lb ft-lbs lb-ft: foot pound*: 磅英尺; sqm sq_m: square meter*: 平方米
    cu_ft cu._ft: cubic foot/cubic feet: 立方英尺; lm: lumen*: 流明; kΩ: kilohm*: 千欧; MΩ: megohm*: 兆欧
    μF µF uF: microfarad*: 微法; pF: picofarad*: 皮法; atm: atmosphere*: 个大气压; eV: electron volt*: 电子伏
    cl cL: centiliter*: 厘升; bbl bbls: barrel*: 桶; cwt: hundredweight: 英担; kn kts: knot*: 节; kN: kilonewton*: 千牛
    MiB Mi: mebibyte*: MiB; GiB Gi: gibibyte*: GiB; TiB: tebibyte*: TiB
    GWh: gigawatt hour*: 吉瓦时; TWh: terawatt hour*: 太瓦时
    MJ: megajoule*: 兆焦; MeV: mega electron volt*: 兆电子伏; GeV: giga electron volt*: 吉电子伏; ly: light year*: 光年
    nmi: nautical mile*: 海里; ppb: part* per billion: PPB; wpm WPM w.p.m: word* per minute: 词每分钟
    gsm: gram* per square meter: 克每平方米; Å: angstrom*: 埃; mbar: millibar*: 毫巴; nF: nanofarad*: 纳法
    in² sq_in: square inch/square inches: 平方英寸; ft³: cubic foot/cubic feet: 立方英尺
    cu_yd cu._yd: cubic yard*: 立方码
    mSv: millisievert*: 毫希沃特; μSv µSv: microsievert*: 微希沃特; Sv: sievert*: 希沃特; Gy: gray*: 戈瑞
    Bq: becquerel*: 贝克勒尔; Mb Mbit: megabit*: 兆比特; Gb Gbit: gigabit*: 吉比特; kbit: kilobit*: 千比特
    sts: stitch/stitches: 针; bar: bar: 巴; AU: astronomical unit*: 天文单位; keV: kilo electron volt*: 千电子伏
    THz: terahertz: 太赫兹; TW: terawatt*: 太瓦; μA µA: microamp*: 微安; mH: millihenry/millihenries: 毫亨
    kgs: kilogram*: 千克; kms: kilometer*: 公里; qts: quart*: 夸脱; mcL: microliter*: 微升
    sq_yd sq._yd: square yard*: 平方码; sq._mi: square mile*: 平方英里; m.p.h: mile* per hour: 英里每小时
    pkgs: package*: 包; dwt: pennyweight: 本尼威特; kc: kilocycle*: 千周; fr: franc*: 法郎; gns: guinea*: 几尼
    %: percent: 百分之; ‰: per mille: 千分之; ¢: cent*: 美分
""")
CURRENCIES = _names("""
    $: dollar*: 美元; US$ USD: US dollar*: 美元; € EUR: euro*: 欧元; £ ₤ GBP: pound*: 英镑; ¥: yen: 元; JPY: yen: 日元
    CNY RMB CN¥: yuan: 元; ₹ INR Rs Rs.: rupee*: 卢比; ₩ KRW: won: 韩元; ₽ RUB: ruble*: 卢布
    CHF: Swiss franc*: 瑞士法郎
    HK$ HKD: Hong Kong dollar*: 港元; C$ CA$ CAD: Canadian dollar*: 加元; A$ AU$ AUD: Australian dollar*: 澳元
    NT$ TWD: Taiwan dollar*: 新台币; R$ BRL: real/reais: 雷亚尔; ₿ BTC: bitcoin: 比特币
""")


END = r"(?![A-Za-z0-9])"
NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})++(?!\d)|\d{1,2}(?:,\d\d){1,3},\d{3}(?!\d)|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"
SIGN = r"(?:(?<![A-Za-z0-9%°℃)+-])[-−+])"
UNIT = rf"(?:(?:{either(UNITS)})(?![A-Za-z0-9&]|(?<=AU) dollar|(?<!s)['’]|['’]\w|\.[a-z]))"
CURRENCY = rf"(?:(?<![A-Za-z])(?:{either(CURRENCIES)})(?![A-Za-z]))"
DASH = "[-–—~～]"
VULGAR = "¼-¾⅐-⅞"
RAISED = "⁰¹²³⁴-⁹"
