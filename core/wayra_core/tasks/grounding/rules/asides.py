"""Finds the *asides* of an answer, which are the parts that claim nothing about the world.

No source supports a greeting, a refusal, a question or "according to the passage", so checking
those would fail a true answer. When an answer is cut into claims, `blocks` finds the code and the
lists of sources, which are set aside whole. `claimed` then removes the asides from each sentence,
a clause at a time. The patterns know English, Spanish and Portuguese.
"""

import re
from collections.abc import Iterator

from wayra.protocol.schema import Span


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("'", "['\u2019]"), re.IGNORECASE | re.VERBOSE)


_GIVEN = r"""(?:(?:you\ )?provided|given|above|available|retrieved|structured|attached|first|second
    |third|last|(?:proporcionad|fornecid|dad)[oa]s?|disponibles?|disponíve(?:l|is)|acima)"""
_DOCUMENT = r"""(?:documenta(?:tion|ción|ção)|doc(?:umento?)?s?|passage(?:s|m|ns)?|pasajes?
    |(?:con)?texto?s?|sources?|f(?:ue|o)ntes?|articles?|art(?:ícul|ig)os?|excerpts?|trechos?
    |fragmentos?|search\ results)"""
_DATA = r"(?:informa(?:tion|ción|ção|ções)|data|da[td]os)"
_NOUN = rf"(?:{_DOCUMENT}|{_DATA})"
_FILE = r"(?:https?://\S++|[\w/-]++(?:\.[\w-]++)*\.[a-z]{2,4}x?\b(?:/\S*+)?)"
_NUMBERS = r"\d{1,2}(?:(?:,|,?\ (?:and|[ye&]))\ \d{1,2})*\b"
_THE = r"(?:the|th(?:is|ese)|both|all\ the|el|l[oa]s?|[nd]?[oa]s?|[nd]?est[eoa]s?)"
_SOURCE = rf"""(?:(?:{_THE}\ )?{_NOUN}\ {_NUMBERS}
    |{_THE}\ (?:(?:{_GIVEN}\ )*{_DOCUMENT}(?:\ {_GIVEN})?
     |(?:{_GIVEN}\ )+{_DATA}(?:\ {_GIVEN})?|{_DATA}\ {_GIVEN})
    (?:\ (?:in|en|n[oa]s?)\ (?:{_THE}\ )?{_NOUN})?)"""
"""Plain "the data" may be what the answer is about."""
_CITED = rf"(?:{_SOURCE}|{_THE}\ {_DATA}|[\w-]++\.(?:pdf|html?|docx?|md|txt))"
_BY = r"""(?:based\ on|according\ to|as\ (?:per|\w+ed\ in)|per|from|según|segundo|conforme
    |co[nm]\ base(?:\ e[nm])?|de\ ac(?:ue|o)rdo\ co[nm])"""
_LINK = r"""(?:however|therefore|additionally|also|finally|so|unfortunately|note\ that|but|pero|mas
    |sin\ embargo|además|lamentablemente|no\ entanto|porém|além\ disso|infelizmente
    |(?:al)?though|while|aunque|embora|and|please|por\ favor)"""
_ATTRIBUTION = _pattern(
    rf"""^(?:{_LINK},?\ )?{_BY}\ {_CITED}[,:]\ ? | ,?\ {_BY}\ {_SOURCE}(?=[.!]?$)
    | ^(?:{_LINK},?\ )?{_CITED}\ (?:also\ |también\ |também\ )?
      (?:(?:say|state|mention|note|explain|suggest|indicate|show|report|add)s?\ that
      |(?:(?:dice|indica|menciona|señala|explica|afirma|informa)[nm]?|diz(?:em)?)\ que)\ """
)
_WORD_OF_COURTESY = _pattern(  # a whole clause
    r"""¡?(?:sure(?:\ thing)?|certainly|of\ course|absolutely|ok(?:ay)?|enjoy|sorry|i'm\ afraid
    |(?:hi|hey|hello|dear|hola|olá|oi|good\ (?:morning|afternoon|evening)|thanks|thank\ you
     |buen[oa]s\ (?:días|tardes|noches)|bom\ dia|boa\ (?:tarde|noite)|(?:muchas\ )?gracias
     |(?:muito\ )?obrigad[oa])(?:\ there|\ (?-i:[A-ZÀ-Þ])\w+)?
    |(?:that's\ an?\ )?(?:great|good|excellent)\ question|(?:buena|boa|ótima|excelente)\ p\w+gunta
    |claro(?:\ que\ s(?:í|im))?|por\ supuesto|com\ certeza|certamente|de\ nada|you're\ welcome
    |(?:best|kind|warm)\ (?:regards|wishes)|regards|sincerely|cheers|(?:un\ )?saludos?|atentamente
    |atenciosamente|(?:um\ )?abraços?|lo\ siento|desculpe|sinto\ muito)[.!,]*"""
)
_YES_OR_NO = _pattern(r"^¡?(?:yes|no|sí|sim|não)(?:[,!]\ |[.!]*$)")
_COURTESY = _pattern(  # the start of a clause
    r"""¡?(?:
    (?:i(?:'d|\ would|'ll|\ will)\ be\ |i'm\ |i\ am\ )?(?:happy|glad|here)\ to
     \ (?:help|assist|answer|clarify|explain|provide)|i\ can\ help
    |(?:i\ )?hope\ (?:this|that|it)(?:\ \w+){0,2}?\ (?:help|answer|clarif|useful)
    |(?:just\ )?let\ me\ know|(?:feel\ free|(?:don't|do\ not)\ hesitate)\ to\ (?:ask|reach|let)
    |(?:just\ )?ask(?:\ away)?\W*$|thanks?(?:\ you)?\ for|good\ luck
    |have\ a\ (?:nice|great|good|wonderful)\ (?:day|one|evening|week|trip)
    |(?:i'm|i\ am)\ sorry(?:\ to\ hear(?:\ that)?\W*$|\ for|\ about|\W*$)|i\ apologi[sz]e
    |con\ (?:mucho\ )?gusto|com\ (?:todo\ o\ |muito\ )?prazer|encantad[oa]\ de\ ayud
    |(?:te\ |le\ )?(?:puedo|posso)\ (?:te\ )?a[yj]udar|estoy\ aquí|(?:estou|fico)\ (?:aqui|à)
    |fico\ feliz\ em\ ajud|espero\ (?:que|haber|ter)(?:\ \w+){0,3}?\ (?:a[yj]ud|sirv|útil)
    |avís[ae]me|me\ avise|avise-me|é\ só\ (?:perguntar|avisar|falar)|no\ dudes?\ en|não\ hesite
    |gracias\ por|obrigad[oa]\ p|disculp[ae]\ l|desculpe\ p)"""
)
_SLIPPED_IN = _pattern(r"[\d@/]|:\ |\bwww\.|\ (?:that|que)\ (?:your|the|su|el|la|seu|sua|[oa])\ ")
_TELLS = r"""(?:say|state|mention|provide|contain|specify|include|give|indicate|offer|cover|address
    |discuss|explain|list|answer|have|(?:dice|menciona|contiene|indica|especifica|proporciona
    |incluye|informa|fornece|aclara|explica)[nm]?|diz(?:em)?|cont[éê]m|traz(?:em)?)"""
_REFUSAL = _pattern(  # the start of a clause, too
    rf"""{_SOURCE}\ (?:do(?:es)?\ not|do(?:es)?n't|no|não)\ (?:\w+ly\ )?{_TELLS}\b
    |{_THE}\ {_DATA}\ (?:do(?:es)?\ not|do(?:es)?n't|no|não)
     \ (?:say|state|men[ct]ion|e?specif|provide\ (?:any\ )?information)
    |none\ of\ {_SOURCE}\ (?:\w+ly\ )?{_TELLS}
    |(?:(?:i(?:\ am|'m)\ )?(?:unable|not\ able)|it(?:\ is|'s)\ (?:not\ |im)possible)
     \ to\ (?:answer|find|provide|determine|say|tell)
    |i\ (?:can|could|do|did)(?:\ ?not|n?'t)\ (?:answer|find|know|have|say|tell|see|help|provide)
    |there\ is\ (?:no|not\ enough)\ (?:\w+\ )?(?:information|mention)
    |(?:no|não)\ (?:lo\ )?(?:sé|sei|puedo|pude|posso|consigo|consegui|dispongo
     |encontré|encontrei|tengo|tenho|se\ (?:menciona|especifica))\b
    |(?:no\ hay|não\ há)\ (?:suficiente\ )?informa
    |(?:no\ se\ puede|não\ (?:é|foi)\ possível)\ (?:responder|determinar|encontrar)
    |.*?\b(?:(?:not|no|none|não)\b(?:\ \w+){{0,4}}?
     \ (?:mention|specif|provid|stat|given|found|mencion|especific|indic|aparece|consta)\w*
     \ (?:in|en|por|by|(?=n(?:est)?[eoa]s?\ ))\ ?{_SOURCE}
     |not\ (?:mentioned|specified)(?:\ in\ the\ data)?\W*$)"""
)
_QUESTION = _pattern(
    r"""¿|(?:\w+:\ )?(?:would|could|can|shall|should|do|does|did|is|are|wh\w+|how|want|quer|gostaria
    |posso|você)\b"""
)
_FRAME = _pattern(  # says nothing by itself, but belongs to a claim that stands beside it
    rf"""{_LINK}?\W*|(?:{_LINK}\ )?(?:(?:if|si|se|should\ you|caso|qualquer)\ \D*|{_BY}\ {_CITED})
    |(?:such\ as|como)\ \D*|(?-i:[A-ZÀ-Þ]\w+(?:\ [A-ZÀ-Þ]\w+)?)\W*"""
)
_BETWEEN = _pattern(
    r"""([,;]\ (?!\d\d?\b|and\ \d)|\ [-\u2013\u2014]\ |\ (?=(?:but|(?:al)?though|because|so
    |pero|aunque|porque|mas|porém|embora)\ ))"""
)
_LEADING = _pattern(rf"^(?:{_LINK}(?:,\ |\ ))+")
_LAST_ITEM = _pattern(r"\b(?:n?or|and|ni|nem|ou|[oye])\ ")
_ITEM_WORDS = 5

_CODE = re.compile(
    r"^[ \t]*+(`{3,}+|~{3,}+) *+(?!(?:te?xt|plain(?:text)?|markdown|md)\b)[a-z]\S*+ *+\r?\n"
    r"(?s:.*?)(?:^[ \t]*+\1|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_MARKER = r"(?:[-*+•]|\d\d?[.)])\ +"
_NAMED = rf"(?:{_FILE}|{_NOUN}\ \d++)(?:,?\ \(?(?:p|pp|page|pág|página)\.?\ ?[\d-]++\)?)?"
_REFERENCE = rf"""(?:(?:{_MARKER})?\[\^?\d+\][^\n]*+
    |{_MARKER}(?=[^\n]{{,200}}?(?:https?://|\w\.[a-z]{{2,4}}x?\b)|{_NOUN}\ \d)[^\n]*+
    |{_MARKER}(?-i:[A-ZÀ-Þ]\S*+(?:\ (?:[a-z]{{1,3}}\ )*+[A-ZÀ-Þ\d(]\S*+)++)\ *+\r?$
    |(?:{_NAMED}|\[[^][\n]++\]\(\S+\))(?:[,;.]|\ (?:and|[ye])\b)?)"""
_SOURCE_LIST = re.compile(
    r"^[#*_\ ]*+(?:sources?|f(?:ue|o)ntes?|refer[eê]nc(?:e|ia)s?|citations|bibliogra(?:phy|f[ií]a))"
    r"(?:\ (?:used|cited|consultadas))?[*_]*+(?::[*_]*+|(?=\r?\n))"
    rf"(?:\s*+{_REFERENCE})++",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def code(answer: str) -> list[Span]:
    """The blocks that name their language."""
    return [found.span() for found in _CODE.finditer(answer)]


def blocks(answer: str) -> Iterator[Span]:
    """Code, and lists of sources."""
    done = 0
    for start, end in (*code(answer), (len(answer),) * 2):
        yield from (found.span() for found in _SOURCE_LIST.finditer(answer, done, start))
        if start < (done := end):
            yield start, end


def claimed(sentence: str) -> str:
    """What is left of a sentence to check, which may be nothing. Only whole clauses go."""
    sentence = _ATTRIBUTION.sub("", _YES_OR_NO.sub("", sentence))
    pieces = _BETWEEN.split(sentence)
    clauses, before = pieces[::2], ["", *pieces[1::2]]
    if gone := set(_asides([_LEADING.sub("", each) for each in clauses])):
        kept = [n for n in range(len(clauses)) if n not in gone]
        if all(_FRAME.fullmatch(clauses[n]) for n in kept):
            return ""
        rest = "".join(before[n] + clauses[n] for n in kept)[len(before[kept[0]]) :]
        sentence = _ATTRIBUTION.sub("", _LEADING.sub("", rest))
    return sentence if any(map(str.isalnum, sentence)) else ""


def _asides(clauses: list[str]) -> Iterator[int]:
    last = len(clauses) - 1
    if clauses[last].endswith("?"):
        first = next((n for n, each in enumerate(clauses) if _QUESTION.match(each)), last)
        if not any(map(str.isdigit, "".join(clauses[first:]))):
            yield from range(first, last + 1)
    for number, clause in enumerate(clauses):
        if _REFUSAL.match(clause):
            yield from range(number, number + 1 + _items(clauses[number + 1 : number + 9]))
        elif found := _COURTESY.match(clause):
            yield from [] if _SLIPPED_IN.search(clause, found.end()) else [number]
        elif _WORD_OF_COURTESY.fullmatch(clause):
            yield number


def _items(following: list[str]) -> int:
    """How many of them end a refusal's list: "the founder, the cost, or the size"."""
    for number, clause in enumerate(following):
        if len(clause.split()) > _ITEM_WORDS or any(map(str.isdigit, clause)):
            break
        if _LAST_ITEM.search(clause):
            return number + 1
    return 0
