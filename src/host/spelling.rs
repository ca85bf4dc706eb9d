//! Suggestions for words that the user has mistyped.

/// The choice that `word` may be a typo for.
pub fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = choices.map(|choice| (strsim::osa_distance(word, choice), choice));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).min(2)).map(|(_, choice)| choice)
}
