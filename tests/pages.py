"""Made-up web pages and clean texts for the tests of cleaning. The model was fitted on none."""

import gzip
import textwrap
from pathlib import Path

PARAGRAPHS = [
    "El ayuntamiento aprobó ayer la reforma del puente viejo, que lleva cerrado al tráfico desde "
    "las lluvias de marzo. Las obras empezarán en otoño y durarán, según el proyecto, nueve meses.",
    "Los vecinos del barrio del molino llevaban meses pidiendo la reforma, porque sin el puente "
    "deben dar un rodeo de cuatro kilómetros para llegar al mercado, a la escuela o al médico.",
    "La alcaldesa explicó que el proyecto conserva los arcos de piedra y ensancha las aceras. "
    "Durante las obras habrá una pasarela, para que los vecinos puedan cruzar el río a pie.",
    "La oposición votó a favor, aunque criticó el retraso. El ayuntamiento pagará un tercio de las "
    "obras, y el resto saldrá de un fondo provincial para reparar los daños de las lluvias.",
]
ARTICLE = "\n".join(PARAGRAPHS)
HEADER = (
    "Saltar al contenido\nInicio\nNoticias\nDeportes\nCultura\nOpinión\nEl Tiempo\nSuscríbete\n"
    "Iniciar Sesión\nBuscar"
)
FOOTER = (
    "Compartir\nFacebook\nTwitter\nLo Más Leído\nDiez playas para este verano\nQuiénes Somos\n"
    "Contacto\nAviso Legal\nPolítica de Cookies\n© 2024 Diario del Valle"
)

PASSAGES = {
    "hard-wrapped": "\n\n".join(textwrap.fill(paragraph, 72) for paragraph in PARAGRAPHS),
    "narrowly wrapped": textwrap.fill(ARTICLE, 38),
    "dialogue": "—¿Vienes?\n—No.\n—¿Por qué?\n—Porque llueve.\nElla cerró la ventana.\n—Pues me "
    "voy sola.\n—Espera...\n—¿Qué?\n—Nada.\n—Adiós, entonces.",
    "quoted dialogue": '"Who is it?"\n"Me."\n"Come in, then."\nHe did not move.\n"Well?"\n"The '
    'door is locked."\n"Oh."\n"Have you the key?"',
    "play": "ANA\nQuem bateu à porta?\nJOÃO\nNinguém, foi o vento.\nANA\nO vento não chama pelo "
    "meu nome.\nJOÃO\nDorme, que é tarde.\nANA\nNão tenho sono.",
    "verse": "Canción del río\n\nBaja el agua de la sierra\ncon su frío y su cantar,\ny no sabe "
    "que la espera\nla sal amarga del mar.\n\nYo la miro desde el puente\ncada tarde al regresar;\n"
    "ella pasa, indiferente,\ny yo la dejo pasar.",
    "free verse": "The kettle cools\nNobody comes\nA moth taps at the lamp\nAnd the road goes "
    "white\nI count the stairs\nAs my mother did\nOne for the salt\nTwo for the rain",
    "headings": f"Historia\n{PARAGRAPHS[0]}\nEl barrio\n{PARAGRAPHS[1]}\nEl proyecto\nLas obras\n"
    f"{PARAGRAPHS[2]}\nFinanciación\n{PARAGRAPHS[3]}",
    "bullets": f"{PARAGRAPHS[0]}\nSe cambiarán:\n- Las aceras\n- Las farolas\n- El asfalto\n- Los "
    f"desagües\n- Las barandillas\n{PARAGRAPHS[1]}",
    "bare list": f"{PARAGRAPHS[0]}\nCalles afectadas\nCalle Mayor\nPaseo del Molino\nPlaza Nueva\n"
    f"Camino Real\nRonda Norte\n{PARAGRAPHS[1]}",
    "recipe": "Bolo de laranja\nIngredientes\n3 ovos\n2 xícaras de farinha\n1 xícara de açúcar\n"
    "Suco de duas laranjas\nFermento\nModo de preparo\n1. Bata os ovos com o açúcar até a mistura "
    "ficar clara.\n2. Junte o suco e a farinha, aos poucos.\n3. Asse por quarenta minutos.",
    "table": "| Año | Coches | Peatones |\n|---|---|---|\n| 2021 | 4100 | 950 |\n| 2022 | 4350 | "
    "990 |\n| 2023 | 4420 | 1030 |\n| 2024 | 0 | 0 |",
    "code": "import csv\n\ndef total(path):\n    with open(path) as file:\n        rows = "
    "list(csv.reader(file))\n    result = 0\n    for row in rows:\n        result += int(row[1])\n"
    "    return result",
    "letter": f"Querida Marta:\n{PARAGRAPHS[1]}\nUn abrazo,\nLuis",
    "chinese": "老桥即将重修\n市政府昨天批准了老桥的重修计划。这座桥自三月的大雨以来一直封闭。\n"
    "附近的居民说，没有这座桥，他们去市场要多走四公里。\n工程安排\n工程将在秋天开始，预计需要九个月。",
    "thai": "สะพานเก่า\nเมืองนี้มีแม่น้ำไหลผ่านกลางเมือง ทำให้ผู้คนใช้เรือเดินทางมาตั้งแต่อดีต\n"
    "สะพานเก่าถูกปิดมาตั้งแต่ฝนตกหนักในเดือนมีนาคม ชาวบ้านจึงต้องเดินอ้อมไปตลาด\n"
    "การซ่อมแซมจะเริ่มในปลายปีนี้ และคาดว่าจะใช้เวลาประมาณเก้าเดือน",
}
"""Texts with nothing to remove, in layouts whose lines look like a menu's."""

SMALL_PAGES = {
    "english": (
        "Front page\nLocal news\nWeather\nWrite to us\nLog in\nFind",
        "The ferry will stop running for two weeks in May, while its engine is taken out and "
        "repaired.\nA bus will take its place, although the journey around the bay is an hour "
        "longer.",
        "About us\nCookies\nBack to top",
    ),
    "spanish": ("Inicio\nRegión\nDarse de alta\nMi cuenta", PARAGRAPHS[0], "Aviso legal"),
    "russian": (
        "Город\nПогода\nАфиша\nНаписать нам\nПоиск",
        "Старый мост закроют на ремонт осенью, и работы продлятся около девяти месяцев.\n"
        "На это время для пешеходов построят временную переправу рядом с рынком.",
        "О проекте\nВакансии",
    ),
    "japanese": (
        "トップ\n地域\n天気\nイベント\n会員登録\nサイトマップ",
        "市は昨日、三月の大雨から通行止めになっている古い橋を、秋から修理すると発表した。\n"
        "工事は九か月かかる予定で、その間は歩行者のために仮の橋が設けられる。",
        "会社概要\n採用情報\nヘルプ",
    ),
    "chinese": (
        "首页\n本地新闻\n天气\n联系我们\n登录",
        "市政府昨天批准了老桥的重修计划。这座桥自三月的大雨以来一直封闭，居民只能绕路。",
        "关于我们\n隐私政策",
    ),
    "arabic": (
        "الرئيسية\nأخبار\nرياضة\nاتصل بنا\nتسجيل الدخول",
        "وافقت البلدية أمس على إصلاح الجسر القديم، المغلق منذ أمطار شهر مارس الماضي.\n"
        "وستبدأ الأعمال في الخريف، ومن المتوقع أن تستمر تسعة أشهر حسب المشروع.",
        "من نحن\nسياسة الخصوصية",
    ),
    "hindi": (
        "होम\nदेश\nखेल\nसंपर्क करें\nखोजें",
        "नगर परिषद ने कल पुराने पुल की मरम्मत को मंज़ूरी दी, जो मार्च की बारिश के बाद से बंद है।",
        "हमारे बारे में\nगोपनीयता नीति",
    ),
    "thai": (
        "หน้าแรก\nข่าว\nกีฬา\nติดต่อเรา\nเข้าสู่ระบบ",
        PASSAGES["thai"].partition("\n")[2],
        "เกี่ยวกับเรา\nค้นหา",
    ),
}
"""The menu above, the short article and the menu below, of a page in each language."""


def page(main_text=ARTICLE):
    """Return a whole page: a main text between a site's menus."""
    return f"{HEADER}\n{main_text}\n{FOOTER}"


def save_wet(path, texts):
    """Write texts, or bytes, as a compressed WET file in which their ids count from 0."""
    records = []
    for number, text in enumerate(texts):
        body = text if isinstance(text, bytes) else text.encode()
        headers = (
            f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://example.org/{number}\r\n"
            f"WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <{Path(path).name}:{number}>\r\n"
            f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        records.append(gzip.compress(headers.encode() + body + b"\r\n\r\n"))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"".join(records))
    return path
