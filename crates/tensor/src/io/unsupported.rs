//! Names the files that people bring and goalc does not read, so that the refusal says what the file is.

const UTF_16: &str = "it is UTF-16 text: save it as UTF-8";
const UTF_32: &str = "it is UTF-32 text: save it as UTF-8";

/// Where in a file some bytes stand, the bytes, and what they show the file to be.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (257, b"ustar\0", "it is a tar archive: unpack it, and name the file inside"),
    (257, b"ustar  \0", "it is a tar archive: unpack it, and name the file inside"),
    (0, b"7z\xbc\xaf\x27\x1c", "it is a 7z archive: unpack it, and name the file inside"),
    (0, b"Rar!\x1a\x07", "it is a RAR archive: unpack it, and name the file inside"),
    (4, b"1AY&SY", "it is compressed by bzip2: decompress it, or use gzip"),
    (0, b"\xfd7zXZ\0", "it is compressed by xz: decompress it, or use gzip"),
    (0, b"\x28\xb5\x2f\xfd", "it is compressed by zstd: decompress it, or use gzip"),
    (0, b"\x1f\x8b", "it is compressed by gzip twice: decompress it once"),
    (0, b"MATLAB 5.0 MAT-file", "it is a MATLAB .mat file: save the array as Matrix Market, .npy or .npz"),
    (0, b"MATLAB 7.3 MAT-file", "it is a MATLAB .mat file: save the array as Matrix Market, .npy or .npz"),
    (0, b"\x89HDF\r\n", "it is an HDF5 file: save the array as .npy or .npz"),
    (0, b"\xff\xfe\0\0", UTF_32),
    (0, b"\0\0\xfe\xff", UTF_32),
    (0, b"\xff\xfe", UTF_16),
    (0, b"\xfe\xff", UTF_16),
];

/// What a file that starts with these bytes is, unless it can be UTF-8 text.
pub fn describe_bytes(head: &[u8]) -> Option<&'static str> {
    for (offset, signature, description) in SIGNATURES {
        if head.get(*offset..).is_some_and(|rest| rest.starts_with(signature)) {
            return Some(description);
        }
    }
    if !head.contains(&0) {
        return None;
    }
    // Without a byte-order mark, UTF-16 shows as ASCII with a zero beside each byte.
    let is_ascii_in_utf_16 = |unit: &[u8]| match *unit {
        [0, byte] | [byte, 0] => byte.is_ascii_graphic() || byte.is_ascii_whitespace(),
        _ => false,
    };
    let units = head.chunks_exact(2);
    let is_mostly_so = 2 * units.clone().filter(|unit| is_ascii_in_utf_16(unit)).count() > units.len();
    Some(if is_mostly_so { UTF_16 } else { "it is binary, but not .npy, .npz, .gtn or gzip" })
}

/// What a text file is, if a line above its numbers has these words, in lower case.
pub fn describe_line(words: &[&str]) -> Option<&'static str> {
    let is_count = |word: &str| word.parse::<u64>().is_ok();
    match words {
        ["ktensor", ..] => Some("a ktensor holds factor matrices, not a tensor: save them one a file"),
        ["&fci" | "$fci", ..] => Some(
            "this is an FCIDUMP file, which packs several symmetric tensors into one list: \
             read it with a chemistry package, and save each as .npy",
        ),
        ["p", problem, size, ..] if !is_count(problem) && is_count(size) => Some(
            "this is a DIMACS file, which goalc does not read: save a graph as Matrix Market, \
             or as lines of two vertices under the title `source target`",
        ),
        _ => None,
    }
}
