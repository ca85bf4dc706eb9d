use std::process::Command;

use super::pattern::{Found, Pattern, Scanner};
use super::screen::{Screen, Shown};
use super::{shell, words};

fn split(line: &str) -> Vec<String> {
    let variables = |name: &str| (name == "A").then(|| "x \"${A}' #".to_owned());
    words::lines(line, &variables).into_iter().flat_map(|(_, words)| words.unwrap()).collect()
}

/// Text that is thick with the characters that mean something to a shell or a terminal.
fn awkward(random: &mut fastrand::Rng) -> String {
    let characters: Vec<char> = "'\"\\$%!`#{}()*;-& \t\x03\x1b\x7faé日07".chars().collect();
    (0..random.usize(..300)).filter_map(|_| random.choice(&characters)).collect()
}

#[test]
fn words_are_split_as_a_shell_would() {
    assert_eq!(split(r#"  a"b c"'d "e' "" f\ g h#i # j"#), ["ab cd \"e", "", "f g", "h#i"]);
    assert_eq!(split(r#"\d "\d\.\"\\\$" '\.$$' a$ $$ "$?""#), [r"\d", r#"\d\."\$"#, r"\.$$", "a$", "$", "$?"]);
    assert_eq!(split("${A} \"${A}\" '${A}' $${A} # ${UNSET}"), ["x \"${A}' #", "x \"${A}' #", "${A}", "${A}"]);
}

#[test]
fn a_joined_line_has_the_number_of_its_first() {
    let lines = words::lines("a \\ \r\n  b\r\n\r\n# c \\\r\nd\\\\\re \\", &|_| None);
    let lines: Vec<_> = lines.into_iter().map(|(number, words)| (number, words.unwrap().join("|"))).collect();
    assert_eq!(lines, [(1, "a|b".into()), (5, "d\\".into()), (6, "e".into())]);
}

#[test]
fn a_quoted_word_is_read_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for text in (0..200).map(|_| awkward(&mut random)) {
        assert_eq!(split(&words::quote(&text)), [text]);
    }
}

#[test]
fn any_command_reaches_the_shell_unchanged_in_short_printable_lines() {
    let mut random = fastrand::Rng::with_seed(2);
    for text in (0..20).map(|_| awkward(&mut random)) {
        let keys =
            shell::keys(7, &format!("printf %s {}; (exit 9) # a comment", words::quote(&text))).replace('\r', "\n");
        assert!(keys.lines().all(|line| line.len() < 256 && line.bytes().all(|byte| (b' '..=b'~').contains(&byte))));
        let output = Command::new("sh").args(["-c", &keys]).output().unwrap().stdout;
        let [start, end] = ["start", "status 9"].map(|mark| format!("\x1b]H7;{mark}\x07").repeat(2));
        assert_eq!(String::from_utf8(output).unwrap(), format!("{start}{text}{end}"));
    }
}

#[test]
fn a_match_does_not_depend_on_how_the_text_arrives() {
    let mut random = fastrand::Rng::with_seed(3);
    for source in ["ab+a", "^a+$", r"\bab\b", "a\nb", "(?i)BBB|aaa"] {
        let pattern = Pattern::new(source).unwrap();
        for _ in 0..200 {
            let text: Vec<u8> = (0..30).filter_map(|_| random.choice(*b"aab \n")).chain(*b"\n").collect();
            let mut scanner = Scanner::new(&pattern, &[], 0).unwrap();
            let mut piecewise = (0..=text.len()).map(|length| scanner.advance(&text[..length]).unwrap());
            let first = piecewise.find(|found| matches!(found, Found::At(_))).unwrap_or(Found::No);
            assert_eq!(first, Scanner::new(&pattern, &[], 0).unwrap().advance(&text).unwrap(), "{source} {text:?}");
        }
    }
}

#[test]
fn the_end_of_the_text_so_far_is_not_the_end_of_a_line() {
    let found = |source, text: &str, from| {
        let text = text.as_bytes();
        Scanner::new(&Pattern::new(source).unwrap(), text, from).unwrap().advance(text).unwrap()
    };
    assert_eq!(found("^5$", "5", 0), Found::IfNoMore);
    assert_eq!(found("^5$", "55\n5\n", 0), Found::At(4));
    assert_eq!(found("^5", "55", 1), Found::No);
    assert_eq!(found(r"\d+", "a12", 0), Found::At(2));
    assert_eq!(found(r"é\b", "éa", 0), Found::At(2));
}

#[test]
fn escape_sequences_leave_only_text_and_marks() {
    let (mut screen, mut shown) = (Screen::default(), String::new());
    let output = "a\x1b[1;31mb\r\n\x1b(B\x1b7c\x1b]3008;x\x1b\\d\x1b]H1;m\x07\x1bP+q\x1b\\e\x1b]cut\nf\x1b[?2004h\0\t";
    for byte in output.bytes() {
        match screen.take(byte) {
            Shown::Nothing => {}
            Shown::Text(byte) => shown.push(byte.into()),
            Shown::Mark(mark) => shown += &format!("<{mark}>"),
        }
    }
    assert_eq!(shown, "ab\ncd<1;m>e\nf\t");
}
