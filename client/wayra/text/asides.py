"""The parts of an answer that claim nothing of the world, in English, Spanish and Portuguese.

No source supports a greeting, a refusal or a citation, so each would sink a true answer.
"""

import re
from collections.abc import Iterator

from wayra.protocol.schema import Span


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("'", "['\u2019]"), re.IGNORECASE | re.VERBOSE)


_GIVEN = r"""(?:provided|given|above|available|retrieved|structured|attached|first|second|third|last
    |(?:proporcionad|fornecid|dad)[oa]s?|disponibles?|disponíve(?:l|is)|acima)"""
_NOUN = r"""(?:documenta(?:tion|ción|ção)|doc(?:umento?)?s?|passage(?:s|m|ns)?|pasajes?|contexto?s?
    |texto?s?|sources?|f(?:ue|o)ntes?|articles?|art(?:ícul|ig)os?|informa(?:tion|ción|ção|ções)
    |data|da[td]os|excerpts?|trechos?|fragmentos?|search\ results)"""
_NUMBERS = r"\d{1,2}(?:(?:,|,?\ (?:and|[ye&]))\ \d{1,2})*\b"
_THE = r"(?:the|th(?:is|ese)|both|all\ the|el|l[oa]s?|[nd]?[oa]s?|[nd]?est[eoa]s?)"
_SOURCE = rf"""(?:(?:{_THE}\ )?{_NOUN}\ {_NUMBERS}
    |{_THE}\ (?:{_GIVEN}\ )*{_NOUN}(?:\ {_GIVEN})?
    (?:\ (?:in|en|n[oa]s?)\ (?:{_THE}\ )?{_NOUN})?)"""
_BY = r"""(?:based\ on|according\ to|as\ (?:per|\w+ed\ in)|per|from|según|segundo|conforme
    |co[nm]\ base(?:\ e[nm])?|de\ ac(?:ue|o)rdo\ co[nm])"""
_LINK = r"""(?:(?:however|therefore|additionally|also|finally|so|unfortunately|note\ that|sorry
    |(?:i'm|i\ am)\ (?:sorry|afraid)|i\ apologi[sz]e|sin\ embargo|además|lamentablemente|lo\ siento
    |no\ entanto|porém|além\ disso|infelizmente|desculpe|sinto\ muito)
    ,?\ (?:(?:but|pero|mas)\ )?)"""
_ATTRIBUTION = _pattern(
    rf"""^{_LINK}?{_BY}\ {_SOURCE}[,:]\ ? | ,?\ {_BY}\ {_SOURCE}(?=[.!]?$)
    | ^{_LINK}?{_SOURCE}\ (?:also\ |también\ |também\ )?
      (?:(?:say|state|mention|note|explain|suggest|indicate|show|report|add)s?\ that
      |(?:(?:dice|indica|menciona|señala|explica|afirma|informa)[nm]?|diz(?:em)?)\ que)\ """
)
_OPENING = _pattern(
    r"""^(?:sure(?:\ thing)?|certainly|of\ course|absolutely|ok(?:ay)?|hi(?:\ there)?|hello|yes|no
    |(?:that's\ an?\ )?(?:great|good|excellent)\ question|thanks?(?:\ you)?(?:\ for\ asking)?
    |¡?(?:claro(?:\ que\ s(?:í|im))?|por\ supuesto|hola|olá|oi|com\ certeza|certamente|sí|sim|não
    |(?:buena|boa|ótima|excelente)\ p(?:re|er)gunta|gracias|obrigad[oa]))
    (?:[,!]\ |[.!]*$)"""
)
_COURTESY = _pattern(
    r"""^¡?(?:please\ )?(?:
    (?:i(?:'d|\ would|'ll|\ will)\ be\ |i'm\ |i\ am\ )?(?:happy|glad)\ to\b|i\ can\ help
    |(?:i\ )?hope\ (?:this|that|it)(?:\ \w+){0,2}?\ (?:help|answer|clarif|useful)|let\ me\ know
    |feel\ free\ to\ (?:ask|reach|let)|don't\ hesitate|thanks?(?:\ you)?\ for|you're\ welcome
    |if\ you\ (?:have|need)\ (?:any|more|further|other)[\w\ ]*,
     \ (?:please\ |just\ )?(?:let|feel|ask|do)
    |have\ a\ (?:nice|great|good)|good\ luck|enjoy\W*$
    |con\ (?:mucho\ )?gusto|com\ (?:todo\ o\ |muito\ )?prazer|encantad[oa]\ de|fico\ (?:feliz|à)
    |(?:te\ |le\ )?(?:puedo|posso)\ (?:te\ )?a[yj]udar|estoy\ aquí|estou\ (?:aqui|à)|de\ nada
    |espero\ (?:que|haber|ter)(?:\ \w+){0,3}?\ (?:a[yj]ud|sirv|útil)|avís[ae]me|me\ avise|avise-me
    |no\ dudes?\ en|não\ hesite|gracias\ por|obrigad[oa]\ p
    |s[ie]\ (?:você\ )?(?:necesitas?|tienes?|precisar|tiver)
     \ (?:de\ )?(?:alg|más|mais|otra|outra|qual|cual)
    )"""
)
_TELLS = r"""(?:say|state|mention|provide|contain|specify|include|give|indicate|offer|cover|address
    |discuss|explain|list|answer|(?:dice|menciona|contiene|indica|especifica|proporciona|incluye
    |informa|fornece|aclara|explica)[nm]?|diz(?:em)?|cont[éê]m|traz(?:em)?)\b"""
_REFUSAL = _pattern(
    rf"""(?:^{_LINK}?|,\ )(?:{_SOURCE}\ (?:do(?:es)?\ not|do(?:es)?n't|no|não)\ (?:\w+ly\ )?{_TELLS}
    |none\ of\ {_SOURCE}
    |(?:i(?:\ am|'m)\ )?(?:unable|not\ able)\ to\ (?:answer|find|provide|determine|say|tell)
    |i\ (?:can|could|do|did)(?:\ ?not|n?'t)\ (?:answer|find|know|have|say|tell|see|help|provide)
    |there\ is\ (?:no|not\ enough)\ (?:\w+\ )?(?:information|mention)
    |(?:no|não)\ (?:lo\ )?(?:sé|sei|puedo|pude|posso|consigo|consegui
     |encontré|encontrei|tengo|tenho)\b
    |(?:no\ hay|não\ há)\ (?:suficiente\ )?informa|(?:no\ se\ puede|não\ é\ possível)\ responder)
    |\b(?:not|no|none|não)\b(?:\ \w+){{0,4}}?
     \ (?:mention|specif|provid|stat|given|found|mencion|especific|indic|aparece|consta)\w*
     \ (?:in|en|por|by|(?=n(?:est)?[eoa]s?\ ))\ ?{_SOURCE}"""
)
_APOLOGY = _pattern(_LINK)
_CLAUSE = _pattern(
    r""";\ (?:however,\ )?
    |,?\ (?:but|although|though|because|pero|aunque|porque|mas|porém|embora)\ """
)

_CODE = re.compile(
    r"^[ \t]*+(`{3,}+|~{3,}+) *+(?!(?:te?xt|plain(?:text)?|markdown|md)\b)[a-z]\S*+ *+\r?\n"
    r"(?s:.*?)(?:^[ \t]*+\1|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_REFERENCE = (
    rf"(?:\[\^?\d+\]|(?=[^\n]{{,200}}?(?:https?://|\w\.[a-z]{{2,4}}x?\b))|{_NOUN}\ \d)[^\n]*+"
)
_SOURCE_LIST = re.compile(
    r"^[#*_\ ]*+(?:sources?|f(?:ue|o)ntes?|refer[eê]nc(?:e|ia)s?|citations|bibliogra(?:phy|f[ií]a))"
    r"(?:\ (?:used|cited|consultadas))?[*_]*+(?::[*_]*+|(?=\r?\n))"
    rf"(?:\s*+(?:(?:[-*+•]|\d\d?[.)])\ +)?{_REFERENCE})++",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def blocks(answer: str) -> Iterator[Span]:
    """Code that names its language, and lists of sources."""
    done = 0
    for start, end in (*(found.span() for found in _CODE.finditer(answer)), (len(answer),) * 2):
        yield from (found.span() for found in _SOURCE_LIST.finditer(answer, done, start))
        if start < (done := end):
            yield start, end


def claimed(sentence: str) -> str:
    """What is left of a sentence to check, which may be nothing."""
    sentence = _ATTRIBUTION.sub("", _OPENING.sub("", sentence))
    if sentence.endswith("?") and not any(map(str.isdigit, sentence)):
        return ""
    clauses = _CLAUSE.split(sentence)
    kept = [each for each in clauses if not (_is_courtesy(each) or _REFUSAL.search(each))]
    if len(kept) < len(clauses):
        sentence = ", ".join(each for each in kept if not _APOLOGY.fullmatch(f"{each} "))
    return sentence if any(map(str.isalnum, sentence)) else ""


def _is_courtesy(clause: str) -> bool:
    """A figure or a colon shows that something else has been slipped in."""
    return bool(_COURTESY.match(clause)) and not re.search(r"[\d@]|: ", clause)
