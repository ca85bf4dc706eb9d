//! Splits a script into lines of words, as a shell would. A variable's value is never split or read again.

use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};

/// Gives the value of a variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each line that has words, with its number. A backslash at the end of a line joins the next one to it.
pub fn lines(text: &str, variables: Variables) -> Vec<(usize, Result<Vec<String>>)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut lines, mut numbered) = (Vec::new(), text.lines().zip(1..));
    while let Some((first, number)) = numbered.next() {
        let words = split(first, &mut numbered.by_ref().map(|(line, _)| line), variables);
        if !words.as_ref().is_ok_and(Vec::is_empty) {
            lines.push((number, words));
        }
    }
    lines
}

fn characters(line: &str) -> Result<Peekable<Chars<'_>>> {
    ensure!(!line.contains('\0'), "this line has a NUL character; save the script as UTF-8");
    Ok(line.trim_end().chars().peekable())
}

fn split<'a>(line: &'a str, more: &mut dyn Iterator<Item = &'a str>, variables: Variables) -> Result<Vec<String>> {
    let mut rest = characters(line)?;
    let (mut words, mut word, mut in_double_quotes) = (Vec::new(), None::<String>, false);
    while let Some(c) = rest.next() {
        match c {
            _ if c.is_whitespace() && !in_double_quotes => words.extend(word.take()),
            '\\' if rest.peek().is_none() => rest = characters(more.next().unwrap_or_default())?,
            '#' if word.is_none() => break,
            '“' | '”' | '„' | '‘' | '’' if word.is_none() => bail!("{c} is a typographic quote; use \" or '"),
            _ => {
                let word = word.get_or_insert_default();
                match c {
                    '"' => in_double_quotes = !in_double_quotes,
                    '\'' if !in_double_quotes => {
                        word.extend(std::iter::from_fn(|| rest.next_if(|&c| c != '\'')));
                        rest.next().context("a ' is not closed")?;
                    }
                    '\\' if let Some(next) = rest.next() => {
                        // Unlike a shell, keep the one in `\d`, where it could only be meant for a pattern.
                        let escapes = if in_double_quotes { "\"\\$`".contains(next) } else { !next.is_alphanumeric() };
                        word.extend((!escapes).then_some('\\').into_iter().chain([next]));
                    }
                    '$' if rest.next_if_eq(&'{').is_some() => *word += &value(&mut rest, variables)?,
                    '$' => word.push(rest.next_if_eq(&'$').unwrap_or('$')),
                    _ => word.push(c),
                }
            }
        }
    }
    ensure!(!in_double_quotes, "a \" is not closed");
    words.extend(word);
    Ok(words)
}

fn value(rest: &mut Peekable<Chars>, variables: Variables) -> Result<String> {
    let name: String = std::iter::from_fn(|| rest.next_if(|&c| is_in_name(c))).collect();
    ensure!(
        rest.next() == Some('}') && !name.is_empty(),
        "a variable is written ${{NAME}}; write $$ for a dollar sign"
    );
    variables(&name)
        .with_context(|| format!("${{{name}}} is not set; pass -D {name}=VALUE, or write $$ for a dollar sign"))
}

pub fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// One word for a POSIX shell, or for a script.
pub fn quote(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| is_in_name(c) || "-+=/.,:@%".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
