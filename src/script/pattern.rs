//! Regular expressions that take the console a byte at a time, so that the machine can stop at the byte that matches.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

/// The most memory for a pattern, and for the states that it gets into.
const MEMORY_LIMIT: usize = 32 << 20;
const TOO_COMPLEX: &str = "the pattern is too complex for this much output";

#[derive(Clone)]
pub struct Pattern {
    source: String,
    automaton: Arc<DFA>,
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.source)
    }
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        let syntax = syntax::Config::new().multi_line(true).utf8(false);
        let parsed = syntax::parse_with(source, &syntax).map_err(|error| {
            let error = error.to_string();
            anyhow!("bad pattern \"{source}\": {}", error.rsplit("error: ").next().unwrap_or_default())
        })?;
        // An automaton can tell the ends of words only in ASCII.
        let unicode = !parsed.properties().look_set().contains_word_unicode();
        let automaton = DFA::builder()
            // A cleared cache would take the scanner's state with it.
            .configure(DFA::config().cache_capacity(MEMORY_LIMIT).minimum_cache_clear_count(Some(0)))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MEMORY_LIMIT)))
            .syntax(syntax.unicode(unicode))
            .build(source)
            .map_err(|_| {
                anyhow!("bad pattern \"{source}\": it is too large, or has \\b and a class that is not ASCII")
            })?;
        Ok(Self { source: source.into(), automaton: Arc::new(automaton) })
    }

    pub fn is_in(&self, text: &[u8]) -> Result<bool> {
        Ok(Scanner::new(self, &[], 0)?.advance(text)? != Found::No)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    No,
    /// There is a match if the text ends here, as for `# $`.
    IfNoMore,
    /// The earliest end of a match.
    At(usize),
}

/// A search through a text that grows.
pub struct Scanner {
    pub pattern: Pattern,
    cache: Cache,
    state: LazyStateID,
    position: usize,
}

impl Scanner {
    pub fn new(pattern: &Pattern, text: &[u8], position: usize) -> Result<Self> {
        let mut cache = pattern.automaton.create_cache();
        let start = start::Config::new().look_behind(text[..position].last().copied());
        let state = pattern.automaton.start_state(&mut cache, &start).context(TOO_COMPLEX)?;
        Ok(Self { pattern: pattern.clone(), cache, state, position })
    }

    /// Reads what the text has gained. After [`Found::At`] it stays there.
    pub fn advance(&mut self, text: &[u8]) -> Result<Found> {
        let Self { pattern: Pattern { automaton, .. }, cache, state, position } = self;
        // The automaton reports a match one byte late, since that byte may decide it.
        while let Some(&byte) = text.get(*position) {
            let next = automaton.next_state(cache, *state, byte).context(TOO_COMPLEX)?;
            if next.is_match() {
                return Ok(Found::At(*position));
            }
            (*state, *position) = (next, *position + 1);
        }
        if !automaton.next_eoi_state(cache, *state).context(TOO_COMPLEX)?.is_match() {
            return Ok(Found::No);
        }
        let before_a_letter = automaton.next_state(cache, *state, b'x').context(TOO_COMPLEX)?.is_match();
        Ok(if before_a_letter { Found::At(*position) } else { Found::IfNoMore })
    }
}
