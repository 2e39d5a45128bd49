//! `.gtn`, `.npy` and `.npz`. Checksums are put right, so that changes get past them.

#![no_main]

use std::io::{Cursor, Write};

use goalc::tensor::ReadOptions;
use goalc_fuzz::{read_tensor, use_one_thread};
use zip::write::SimpleFileOptions;

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |bytes: &[u8]| {
    let mended = if bytes.starts_with(b"@") { archive(bytes) } else { with_checksums(bytes.to_vec()) };
    read_tensor(mended.as_deref().unwrap_or(bytes), ReadOptions::new());
});

/// The archive that `@name@contents@name@contents` stands for.
fn archive(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut fields = bytes[1..].split(|&byte| byte == b'@');
    while let (Some(name), Some(contents)) = (fields.next(), fields.next()) {
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(String::from_utf8_lossy(name), options).ok()?;
        archive.write_all(contents).ok()?;
    }
    Some(archive.finish().ok()?.into_inner())
}

/// A `.gtn` file whose header and only part have the right checksums.
fn with_checksums(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let (order, parts) = (*bytes.strip_prefix(b"\x89GOALC\r\n")?.get(24)?, *bytes.get(40)?);
    let header = 48 + 8 * (usize::from(order) + usize::from(parts));
    for covered in [0..header, header + 4..bytes.len() - 4] {
        let Some(checksum) = bytes.get(covered.clone()).map(crc32fast::hash) else { break };
        bytes.get_mut(covered.end..covered.end + 4)?.copy_from_slice(&checksum.to_le_bytes());
    }
    Some(bytes)
}
