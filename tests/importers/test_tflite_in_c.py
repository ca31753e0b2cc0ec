"""TFLite files under other suffixes, and as arrays in C."""

import pytest

from qff.importers.readers.tflite_in_c import model_bytes
from tests.importers.support import assert_answers, load, refusal, sample
from tests.importers.test_tflite import Builder

DATA = b"\x1c\0\0\0TFL3" + bytes(range(256)) + b"/* // \x01a"


def lines(data, spell="0x{:02x}".format, separator=", "):
    return f"{separator}\n".join(separator.join(map(spell, data[at : at + 12])) for at in range(0, len(data), 12))


def xxd(data, name="model_tflite"):
    return f"unsigned char {name}[] = {{\n{lines(data)}\n}};\nunsigned int {name}_len = {len(data)};\n"


def strings(spell):
    return '"' + lines(DATA, spell, "").replace("\n", '"\n  "') + '"'


def printable(byte):
    return f"\\{chr(byte)}" if byte in b'"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"


@pytest.mark.parametrize("suffix", [".tfl", ".lite", ".h", ".hpp", ".c", ".cc", ".CPP"])
def test_each_suffix(tmp_path, suffix):
    b = Builder()
    data = (original := b.save(b.dense(b.x), tmp_path)).read_bytes()
    (path := tmp_path / f"model{suffix}").write_bytes(data if suffix in (".tfl", ".lite") else xxd(data).encode())
    assert_answers(load(path), sample(), load(original).predict(sample()), 0)


@pytest.mark.parametrize(
    "source",
    [
        f"alignas(8) const unsigned char g_model[] = {{{lines(DATA)},}};\nconst int g_model_len = {len(DATA)};",
        f"const unsigned char model[] DATA_ALIGN_ATTRIBUTE = {{{lines(DATA, '0X{:X}'.format)}}};",
        f"static const uint8_t model[{len(DATA)}] __attribute__((aligned(16))) PROGMEM =\n{{{lines(DATA, str)}}};",
        f"#define N {len(DATA)}\nconstexpr std::uint8_t model[N]{{{lines(DATA, '{}u'.format)}}};",
        f"const std::array<uint8_t, {len(DATA)}> model = {{{{{lines(DATA, '0{:o}'.format)}}}}};",
        f"const signed char model[] = {{{lines(DATA, lambda byte: str(byte - 256 * (byte > 127)))}}};",
        f"char model[] = {{{lines(DATA, '(char)0x{:x}'.format)}}};",
        "char model[] = {" + lines(DATA, lambda byte: "'\\''" if byte == 39 else f"'{printable(byte)}'") + "};",
        "const char model[] = " + strings("\\x{:x}".format) + f";\nint model_len = {len(DATA) + 1};",
        f"const char *const model = {strings(printable)};",
        "#define MODEL unsigned char model[] = { \\\n" + lines(DATA).replace("\n", "\\\n") + "}",
        "// Don't use: char old[] = {1, 2};\n/* Nor\nchar older[] = {3}; */\n" + xxd(DATA).replace(" \n", " // 0x0,\n"),
        'extern "C" {\nextern const unsigned char model_tflite[];\nconst char url[] = "x://y";\n' + xxd(DATA) + "}",
        'const char* labels[] = {"a", "b"};\nfloat mean[] = {0.5f};\nuint8_t arena[999];\n' + xxd(DATA),
        "bool f(const char s[]) { return s[0]; }\nuint8_t arena[999] = {0};\n" + xxd(DATA),
    ],
    ids=lambda source: source[:40],
)
def test_spellings(source):
    assert model_bytes(source.encode()) == DATA


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(encoding, end):
    assert model_bytes(f"// \xa9 M\xfcller\n{xxd(DATA)}".replace("\n", end).encode(encoding)) == DATA


@pytest.mark.parametrize(
    "source, words",
    [
        (xxd(DATA, "small") + xxd(DATA, "large"), "several arrays of bytes (small, large)"),
        ("extern const unsigned char g_model[];\nextern const int g_model_len;", "only declares"),
        (xxd(b"\x89PNG....", "picture"), "picture does not hold a TFLite model"),
        (xxd(DATA)[:500], "cut short"),
        (xxd(DATA).replace("0x41, ", ""), f"{len(DATA) - 1} bytes, but model_tflite_len is {len(DATA)}"),
        (xxd(DATA).replace("[]", "[999]"), "its size is 999"),
        (xxd(DATA).replace("0x41,", "0x141,"), "'0x141' where a byte"),
        (xxd(DATA).replace("0x41,", "0x41"), "'0x41 0x42' where a byte"),
        (xxd(DATA).replace("0x41,", "..."), "where a byte"),
        ('char model[] = "1234TFL3\\x01a1";', "is no byte"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(tmp_path, source, words):
    (path := tmp_path / "model.h").write_text(source)
    assert words in refusal(path)
