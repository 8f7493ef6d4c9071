"""What English abbreviations stand for, by where each may stand."""


def _words(rows: str) -> dict[str, str]:
    return dict(entry.strip().split(" ", 1) for row in rows.strip().splitlines() for entry in row.split(";"))


# With a dot that ends no sentence.
TITLES = _words("""
    Mr Mister; Mrs Missus; Ms Miz; Prof Professor; Rev Reverend; Revd Reverend; Fr Father; Msgr Monsignor
    Messrs Messieurs; Mme Madame; Mlle Mademoiselle; Hon Honorable; Pres President; Gov Governor; Sen Senator
    Rep Representative; Amb Ambassador; Atty Attorney; Asst Assistant; Assoc Associate; Supt Superintendent
    Det Detective; Insp Inspector; Ofc Officer; Capt Captain; Sgt Sergeant; Lt Lieutenant; Lieut Lieutenant
    Col Colonel; Gen General; Maj Major; Adm Admiral; Brig Brigadier; Cmdr Commander; Cdr Commander; Cpl Corporal
    Pvt Private; Pte Private; Mt Mount; Ft Fort; Wm William; Geo George; Chas Charles; Thos Thomas; Jas James
    Robt Robert; Edw Edward; Benj Benjamin; Saml Samuel; Jno John; Richd Richard
    vs versus; e.g for example; E.g For example; i.e that is; I.e That is; cf compare; Cf Compare; viz namely
    a.k.a also known as; approx approximately; Approx Approximately; incl including; Incl Including; excl excluding
    est estimated; Est Estimated; avg average; Avg Average; esp especially; transl translated by
    illus illustrated; Intl International; intl international; Natl National; natl national
""")
# With a dot that may end one.
ENDINGS = _words("""
    etc et cetera; Jr Junior; Sr Senior; Esq Esquire; Inc Inc; Ltd Limited; Corp Corp; Co Company; al al
    Bros Brothers; Univ University
    Assn Association; Mfg Manufacturing; Dept Department; dept department; Govt Government
    govt government; Ave Avenue; Blvd Boulevard; Rd Road; Ln Lane; Ct Court; Pkwy Parkway; Hwy Highway; Sq Square
    Pl Place; Ter Terrace; Cir Circle; Expy Expressway; Fwy Freeway; Bldg Building; Hosp Hospital; Stn Station
    appt appointment; Appt Appointment; acct account; Acct Account; misc miscellaneous; Misc Miscellaneous
    qty quantity; Qty Quantity; amt amount; Amt Amount; pmt payment; Pmt Payment; bal balance
    mgr manager; Mgr Manager; msg message; stmt statement; txn transaction; ff and following; edn edition
    abbr abbreviation
""")
# Before a number.
LABELS = _words("""
    No number; no number; Nos numbers; nos numbers; Fig Figure; fig figure; Figs Figures; figs figures; Eq Equation
    Vol Volume; vol volume; Vols Volumes; Ch Chapter; ch chapter; Chap Chapter; chap chapter; Bk Book; bk book
    Pt Part; Sec Section; Sect Section; Art Article; Op Opus; para paragraph; Para Paragraph; paras paragraphs
    p page; pp pages; pg page; ll lines; vv verses; Ep Episode; ep episode; Apt Apartment; apt apartment; Ste Suite
    Rm Room; Flt Flight; Rte Route; Rt Route; ext extension; Ext Extension; Tel Telephone; tel telephone
    Exp Expires; exp expires; Ref Reference; ref reference; Inv Invoice; Conf Confirmation; ver version; Ver Version
    ca circa; c circa; lat latitude; Lat Latitude; POP Population; Pop Population
""")
# With a dot or without.
SHORTHAND = _words("""
    YoY year over year; QoQ quarter over quarter; MoM month over month; prn as needed; Attn Attention; pkg package
    approx approximately; Ctrl Control; CTRL Control; Cmd Command; Esc Escape; PgUp Page Up; PgDn Page Down
    pct percent; w/c week commencing; w/e week ending
""")
# With an apostrophe.
CLIPPED = _words("""
    add'l additional; dec'd deceased; rec'd received; req'd required; cont'd continued; int'l international
    nat'l national; gov't government; dep't department; ass'n association; sec'y secretary; att'y attorney
""")
# Before a chapter and a verse.
SCRIPTURE = _words("""
    Gen Genesis; Exod Exodus; Lev Leviticus; Deut Deuteronomy; Ps Psalm; Prov Proverbs; Eccl Ecclesiastes; Isa Isaiah
    Jer Jeremiah; Matt Matthew; Rom Romans; Cor Corinthians; Gal Galatians; Eph Ephesians; Heb Hebrews; Rev Revelation
""")
# After a town and a comma.
STATES = _words("""
    AL Alabama; AK Alaska; AZ Arizona; AR Arkansas; CA California; CO Colorado; CT Connecticut; DE Delaware
    FL Florida; GA Georgia; HI Hawaii; ID Idaho; IL Illinois; IN Indiana; IA Iowa; KS Kansas; KY Kentucky
    LA Louisiana; ME Maine; MD Maryland; MA Massachusetts; MI Michigan; MN Minnesota; MS Mississippi; MO Missouri
    MT Montana; NE Nebraska; NV Nevada; NH New Hampshire; NJ New Jersey; NM New Mexico; NY New York
    NC North Carolina; ND North Dakota; OH Ohio; OK Oklahoma; OR Oregon; PA Pennsylvania; RI Rhode Island
    SC South Carolina; SD South Dakota; TN Tennessee; TX Texas; UT Utah; VT Vermont; VA Virginia; WA Washington
    WV West Virginia; WI Wisconsin; WY Wyoming
""")
# After an amount.
RATES = _words("ea each; pcm per month; p/m per month; pw per week; p/w per week; p.a per year; p/a per year")
AFTER_COUNTS = _words("""
    bd bed; ba bath; BR bedroom; BA bath
    DOZ dozen; br bedroom; y.o year old; deg degrees; lg large; req requests; tok tokens; vols volumes; doz dozen
    Ma million years ago; Mya million years ago; mya million years ago
""")
AFTER_ORDINALS = _words("""
    Fl Floor; fl floor; Flr Floor; c century; cent century; inst instant; ult ultimo; ed edition
    Regt Regiment; Bn Battalion; Div Division; Cir Circuit; qtr quarter; Qtr Quarter
""")
# Before a year.
IN_LIVES = _words("b born; d died; r reigned; m married; fl flourished")
