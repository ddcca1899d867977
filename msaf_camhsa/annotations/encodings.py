"""Decodes a label file's bytes. No detector tells code pages apart from a few words, so ambiguous ones are refused."""

import re

from .rows import ContentError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# The characters of Windows-1252, in the contexts where other code pages have the same character or none that is
# written there. For example, the byte of "ø" is the Czech "ř", which precedes a vowel.
_UNAMBIGUOUS_WINDOWS_1252 = re.compile(
    r"""(?: [\0-\x7f]
    # Within a word.
    | (?<=[A-Za-zçöü]) (?<![A-Z]{2}) (?: [éíóôöúüß] | (?<![aeiou])[áäå] ) (?![A-Z])
    | (?<=[b-df-hj-np-tvB-DF-HJ-NP-TV]) (?: [øæ](?=[bdgklnrstv]) | ê(?=[mtv]e|[st]\b|nc) | œ(?=u) )
    | ç(?=[aoãõ]) | è(?=[mr]e) | (?<=[a-zç])(?:ão|ões|ñ[aeo]) | (?<=it) à (?!\w) | (?<=[Pp]i) ù (?!\w)
    | (?<=[A-Z]) [ÁÄÉÍÓÚÜ] (?=[A-Z])
    # At the start of a word.
    | (?<![a-z]) [ÄÉÜäöü] (?=[A-Za-z]) | (?<![A-Za-z]) (?: [åÅÁÚ](?=[a-z]) | Ö(?=[fv]) ) | (?<=\ ) à (?=\ )
    # Punctuation.
    | (?<![A-Za-z]) [\xa0–—] (?![a-z]) | [\xa0–—] (?=[A-Z0-9]) | (?<=\d) [ªº°] | (?<=[a-z]) (?<![jlrt]) … (?!\w)
    | (?<=\b[cdjlCDJL]) ’ (?=[aeiouhA-Z]) | (?<=[a-zI]) (?<!pa) ’ (?=(?:[stmd]|ll|re|ve)\b) | (?<=in) ’ (?!\w)
    | (?<!\w) [“«] [\x20-\x7e\xa0]+ [”»] (?!\w)
    )*+""",
    re.VERBOSE,
)


def decode_text(data: bytes) -> str:
    """Decode Unicode, or the unambiguous subset of Windows-1252, with line feeds as line ends."""
    import chardet

    padded = data if b"\0" in data else data + b"\n"  # or a final "é" in Windows-1252 passes for truncated UTF-8
    detected = chardet.detect(padded, max_bytes=len(padded), include_encodings=_ENCODINGS)
    encoding = detected["encoding"]
    if encoding is None:
        raise ContentError(f"is not text, but {detected['mime_type']}; export the labels as CSV or text")
    is_unicode = encoding.lower().startswith(("ascii", "utf"))
    text = data.decode(encoding, "strict" if is_unicode else "replace").replace("\r\n", "\n").replace("\r", "\n")
    if not is_unicode and (remainder := _UNAMBIGUOUS_WINDOWS_1252.sub("", text, count=1)):
        line_number = text.count("\n") - remainder.count("\n") + 1
        raise ContentError(
            f"line {line_number} has an encoding other than UTF-8, with letters that differ between code pages such as "
            'Windows-1250, Windows-1251 and Windows-1252; save the file as UTF-8 (in Excel, as "CSV UTF-8")'
        )
    return re.sub(r"(?m)^\ufeff+", "", text)  # concatenated files have a byte-order mark at the start of each
