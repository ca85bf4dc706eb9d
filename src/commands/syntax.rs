//! The words of a command, and the expressions in them.

use anyhow::{Context, Result, bail, ensure};

/// From the loosest to the tightest, which as in QEMU is not C's order.
const OPERATORS: [&str; 3] = ["+-", "&|^", "*/%"];
const MAX_DEPTH: usize = 64;

/// Splits at spaces and before the `/` of `x/4i`. A word in double quotes may hold spaces, `\"` and `\\`.
pub fn words(line: &str) -> Result<Vec<String>> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start_matches('\u{feff}').trim());
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut word, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next().context("a quote is not closed")? {
                    '"' => break,
                    '\\' => word.extend(characters.next()),
                    character => word.push(character),
                }
            }
            words.push(word);
            rest = characters.as_str().trim_start();
        } else {
            let ends = |(at, c): &(usize, char)| c.is_whitespace() || *c == '/' && *at > 0 && words.is_empty();
            let (word, after) = rest.split_at(rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at));
            words.push(word.into());
            rest = after.trim_start();
        }
    }
    Ok(words)
}

/// Computes with 64 bits that wrap. `atom` gives the value of a number or a register.
pub fn evaluate(text: &str, atom: &mut dyn FnMut(&str) -> Result<u64>) -> Result<u64> {
    let mut parser = Parser { rest: text, atom };
    let value = parser.binary(0, 0)?;
    ensure!(parser.rest.trim().is_empty(), "'{}' is left over after the expression", parser.rest.trim());
    Ok(value)
}

struct Parser<'a> {
    rest: &'a str,
    atom: &'a mut dyn FnMut(&str) -> Result<u64>,
}

impl Parser<'_> {
    fn take(&mut self, choices: &str) -> Option<char> {
        self.rest = self.rest.trim_start();
        let next = self.rest.chars().next().filter(|&next| choices.contains(next))?;
        self.rest = &self.rest[1..];
        Some(next)
    }

    fn binary(&mut self, level: usize, depth: usize) -> Result<u64> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary(depth) };
        let mut value = self.binary(level + 1, depth)?;
        while let Some(operator) = self.take(operators) {
            let right = self.binary(level + 1, depth)?;
            value = match operator {
                '+' => value.wrapping_add(right),
                '-' => value.wrapping_sub(right),
                '&' => value & right,
                '|' => value | right,
                '^' => value ^ right,
                '*' => value.wrapping_mul(right),
                _ if right == 0 => bail!("division by zero"),
                '/' => value / right,
                _ => value % right,
            };
        }
        Ok(value)
    }

    fn unary(&mut self, depth: usize) -> Result<u64> {
        ensure!(depth < MAX_DEPTH, "the expression is nested over {MAX_DEPTH} deep");
        match self.take("-~(") {
            Some('-') => self.unary(depth + 1).map(u64::wrapping_neg),
            Some('~') => self.unary(depth + 1).map(|value| !value),
            Some(_) => {
                let value = self.binary(0, depth + 1)?;
                self.take(")").map(|_| value).context("a ')' is missing")
            }
            None => {
                let len = self.rest.find(|c: char| !c.is_alphanumeric() && c != '$').unwrap_or(self.rest.len());
                let (atom, rest) = self.rest.split_at(len);
                self.rest = rest;
                (self.atom)(atom)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_quotes() {
        assert_eq!(words("\u{feff} x/2i\t$pc \r").unwrap(), ["x", "/2i", "$pc"]);
        assert_eq!(words(r#"save a/b "c \"d\\" """#).unwrap(), ["save", "a/b", "c \"d\\", ""]);
        assert!(words("save \"open").is_err());
    }

    #[test]
    fn expressions() {
        let value = |text: &str| evaluate(text, &mut |atom| Ok(atom.parse()?)).ok();
        for (text, wanted) in
            [("1+2*3", 7), (" ( 1 + 2 ) * 3 ", 9), ("9-2-3", 4), ("1+15&~3", 13), ("-1", !0), ("9/2%3", 1)]
        {
            assert_eq!(value(text), Some(wanted), "{text}");
        }
        for text in ["", "1+", "(1", "1)", "1 2", "1/0", "é", &"(".repeat(100_000)] {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
