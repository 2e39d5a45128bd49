//! The formatter, and files as people save them.

use goalc::lang::{Instance, format, library};

use crate::corpus_folder::corpus;
use crate::instantiate;

const UNTIDY: &str = "// A title


param   n=4 // elements
in src:f64[ n ]
out dst : f64[n]
fn next(r)=(r+1)%num_ranks
fn side(r) =
      if r==0 { 1 }
 else { 2 }
let c = [
1,  // one
     2]
rank r in 0 .. num_ranks
{

/* first */ a:send src to next(r) tag 1
\tif r==0 { calc 1 }
else { calc(2) } // otherwise
      recv dst from(r-1)%num_ranks tag /* as above */ 1
// last

}
";

#[test]
fn layout_is_settled_and_comments_stay() {
    let tidy = format("test.goal", UNTIDY).unwrap();
    insta::assert_snapshot!(tidy);
    assert_eq!(format("test.goal", &tidy).unwrap(), tidy);
}

#[test]
fn saving_a_file_differently_changes_nothing() {
    let instance = Instance::new().ranks(3);
    let (schedule, tidy) = (instantiate(UNTIDY, &instance).unwrap(), format("test.goal", UNTIDY).unwrap());
    let variants = [
        tidy.clone(),
        UNTIDY.replace('\n', "\r\n"),
        UNTIDY.replace('\n', "\r"),
        UNTIDY.replace('\n', " \t\n"),
        format!("\u{feff}{}", UNTIDY.trim_end()),
    ];
    for text in variants {
        assert_eq!(instantiate(&text, &instance).unwrap(), schedule, "{text:?}");
        assert_eq!(format("test.goal", &text).unwrap(), tidy, "{text:?}");
    }
}

#[test]
fn the_library_is_laid_out() {
    for (name, text) in library() {
        assert_eq!(format(name, text).unwrap(), text, "{name}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn classic_files_of_the_corpus_keep_their_meaning_and_stay_unindented() {
    let folder = corpus("goal");
    let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "goal")) {
        let text = std::fs::read_to_string(&path).unwrap();
        let (tidy, schedule) = (format("test.goal", &text).unwrap(), instantiate(&text, &Instance::new()).unwrap());
        assert_eq!(instantiate(&tidy, &Instance::new()).unwrap(), schedule, "{path:?}");
        assert_eq!(instantiate(&schedule.to_string(), &Instance::new()).unwrap(), schedule, "{path:?}");
        assert_eq!(format("test.goal", &tidy).unwrap(), tidy, "{path:?}");
        assert!(!tidy.contains("\n  l"), "{path:?}");
    }
}
