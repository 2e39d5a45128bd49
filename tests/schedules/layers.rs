//! Data flows one way: a module uses only those above it in the table of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// The source files under a folder, without their tests.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_stem().unwrap() != "tests");
    let paths = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "rs")).collect()
}

/// The first segment of each path that starts at the crate's root.
fn roots(text: &str) -> Vec<&str> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let paths = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim_start().split(is_separator).next()).collect()
}

#[test]
fn modules_use_only_those_above_them() {
    assert_eq!(roots("use crate::lang::Template;\nuse crate::{Error, passes};"), ["lang", "Error", "passes"]);
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| !line.is_empty());
    let modules: Vec<_> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    for path in sources(Path::new("src")) {
        let module = path.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs");
        let below = match module {
            "lib" | "main" | "testing" => continue,
            // One that the table lacks, such as `error`, serves all and uses none.
            _ => &modules[modules.iter().position(|&known| known == module).map_or(0, |place| place + 1)..],
        };
        let text = fs::read_to_string(&path).unwrap();
        let used = roots(&text).into_iter().find(|root| below.contains(root));
        assert_eq!(used, None, "{} uses a module below its own", path.display());
    }
}
