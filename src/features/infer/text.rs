//! Telling text from ids.
//!
//! Whether a column is text follows from its distinct values alone, and whether they are ids too from the table's
//! distinct rows. So copies of rows change neither.

use std::collections::{BTreeSet, HashMap, HashSet};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::sample::{SAMPLE_ROWS, distinct_share, values_in};
use crate::data::key::MISSING;
use crate::data::{Column, Interner, Key, Table, TextRules};
use crate::error::Result;
use crate::features::encode::value_hashes;
use crate::features::text::MAX_WORDS;
use crate::features::words::{lower_cased, outer_words, words_of};
use crate::features::{ColumnKind, ColumnSpec};
use crate::hash::combine;
use crate::runtime::{Tasks, in_order};

/// The distinct values whose words are looked at. More would slow every fit, and tell the same.
const JUDGED_VALUES: usize = 1000;
/// Fewer values are the names of categories, each with rows enough for an effect of its own.
const MIN_VALUES: usize = 50;
/// The share of the values that must have several words. Names of places or trades often have only one.
const PHRASE_SHARE: f64 = 0.25;
/// The share of their words that another value must have too. Only such words tell of a new value.
const SHARED_WORDS: f64 = 1.0 / 3.0;
/// A word in this share of them is part of a template, as a URL's host is, and tells nothing.
const TEMPLATE_SHARE: f64 = 0.9;
/// Values are ids too if this share of the rows repeat one. With less, most ids would be learned from one row.
const REPEAT_SHARE: f64 = 1.0 / 3.0;
/// Until a stream has shown so many values, they may yet come again, and share words.
const VALUES_TO_TELL: usize = 256;

/// Labels are compound if this share of them have from two to so many words, and the first or the last is shared by
/// so many labels on average.
const COMPOUND_SHARE: f64 = 0.5;
const WORDS_OF_A_LABEL: usize = 4;
const LABELS_A_WORD: usize = 2;

/// Whether a word is no number, no initial, and no piece of a hash or a code.
fn is_of_a_language(word: &str) -> bool {
    word.len() > 1 && !word.contains(char::is_numeric) && !word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Such as a UUID, `ORD-US-1234`, or a URL with an id.
fn is_code(value: &[u8]) -> bool {
    value.iter().all(u8::is_ascii_graphic) && value.iter().any(u8::is_ascii_digit)
}

/// What the first distinct values of a column are made of.
#[derive(Default)]
struct Wording {
    values: usize,
    /// The values that have several words of a language.
    phrases: usize,
    /// For each such word, the phrases that have it.
    counts: HashMap<String, usize>,
    /// The values that spaces cut into several words of any kind, and the hashes of their first and their last.
    compounds: usize,
    outer_words: [HashSet<u64>; 2],
}

impl Wording {
    fn of(column: &Column) -> Self {
        let parts = values_in(&column.head(SAMPLE_ROWS));
        let mut seen = Interner::default();
        let is_new =
            |text: &&[u8]| !text.is_empty() && seen.keys().len() == seen.insert(xxh3_64(text)) as usize;
        let distinct = parts.iter().flat_map(Column::texts).filter(is_new);
        let mut wording = Self::default();
        distinct.take(JUDGED_VALUES).for_each(|value| wording.add(value));
        wording
    }

    fn add(&mut self, value: &[u8]) {
        self.values += 1;
        if let Some(words) =
            outer_words(value).filter(|_| value.split(|&byte| byte == b' ').count() <= WORDS_OF_A_LABEL)
        {
            self.compounds += 1;
            self.outer_words.iter_mut().zip(words).for_each(|(seen, word)| _ = seen.insert(xxh3_64(word)));
        }
        if is_code(value) {
            return;
        }
        let mut buffer = String::new();
        let words = words_of(value).take(MAX_WORDS).filter(|word| is_of_a_language(word));
        let words = BTreeSet::from_iter(words.map(|word| lower_cased(word, &mut buffer).to_owned()));
        if words.len() > 1 {
            self.phrases += 1;
            words.into_iter().for_each(|word| *self.counts.entry(word).or_default() += 1);
        }
    }

    fn has_phrases(&self) -> bool {
        self.phrases > 0 && self.phrases as f64 >= PHRASE_SHARE * self.values as f64
    }

    fn is_compound(&self) -> bool {
        let is_shared = |words: &HashSet<u64>| (2..=self.compounds / LABELS_A_WORD).contains(&words.len());
        self.compounds as f64 >= COMPOUND_SHARE * self.values as f64 && self.outer_words.iter().any(is_shared)
    }

    fn is_text(&self) -> bool {
        let telling =
            self.counts.values().filter(|&&count| (count as f64) < TEMPLATE_SHARE * self.phrases as f64);
        let all: usize = telling.clone().sum();
        let shared: usize = telling.filter(|&&count| count > 1).sum();
        self.values >= MIN_VALUES && self.has_phrases() && shared as f64 > SHARED_WORDS * all as f64
    }
}

/// The first rows of a table, without those that copy an earlier one in all but a row id.
fn original_rows(table: &Table, may_be_text: &[bool]) -> Result<Vec<u32>> {
    // A column that has no keys is refused later, with its row.
    let hashes = |column: &Column| Ok(value_hashes(&column.head(SAMPLE_ROWS), TextRules::Current).ok());
    let hashes = in_order(table.columns.par_iter().map(hashes))?;
    let may_number_rows =
        table.columns.iter().zip(may_be_text).map(|(column, is_text)| column.always_has_keys() && !is_text);
    let mut columns = Vec::from_iter(
        hashes.into_iter().zip(may_number_rows).filter_map(|(hashes, may)| Some((hashes?, may))),
    );
    let mut rows = Vec::from_iter(0..table.rows.min(SAMPLE_ROWS) as u32);
    loop {
        let mut seen = HashSet::new();
        rows.retain(|&row| {
            seen.insert(columns.iter().map(|(hashes, _)| hashes[row as usize]).fold(0, combine))
        });
        let is_unique = |hashes: &[u64]| {
            let mut seen = HashSet::new();
            rows.iter().all(|&row| seen.insert(hashes[row as usize]))
        };
        let before = columns.len();
        columns.retain(|(hashes, may_number_rows)| !(*may_number_rows && is_unique(hashes)));
        if columns.len() == before {
            return Ok(rows);
        }
    }
}

/// Whether the values of some rows come again often enough to be ids.
fn values_recur(column: &Column, rows: &[u32]) -> Result<bool> {
    let values = values_in(&Column::of(&column.name, column.take(rows)?));
    let keys = values.iter().filter_map(|part| part.keys(0..part.rows()).ok()).flatten();
    Ok(1.0 - distinct_share(keys.filter(|&key: &Key| key != MISSING)) >= REPEAT_SHARE)
}

/// What the settings and the other rules leave to decide of a column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextQuestion {
    /// It is no text.
    Settled,
    /// It is text, and may be ids too.
    WhetherIds,
    /// It is ids, unless it proves to be text.
    WhetherText,
}

/// Gives the columns of text, and of compound labels, among the first rows their kinds.
pub(super) fn find_text(
    specs: &mut [ColumnSpec],
    questions: &[TextQuestion],
    first: &Table,
    is_open_ended: bool,
) -> Result<()> {
    let wording = |(column, &question)| (question != TextQuestion::Settled).then(|| Wording::of(column));
    let wordings = first.columns.par_iter().zip(questions).map(wording).collect_vec();
    for (spec, wording) in specs.iter_mut().zip(&wordings) {
        if wording.as_ref().is_some_and(Wording::is_compound) {
            spec.kind = ColumnKind::Compound;
        }
    }
    // For each column that may be text: whether it surely is, and whether its values are too few to tell.
    let judge = |(wording, &question): (&Option<Wording>, &TextQuestion)| {
        let wording = wording.as_ref()?;
        let is_text = question == TextQuestion::WhetherIds || wording.is_text();
        let is_early = is_open_ended && wording.values < VALUES_TO_TELL;
        (is_text || is_early && wording.has_phrases()).then_some((is_text, is_early))
    };
    let verdicts = Vec::from_iter(wordings.iter().zip(questions).map(judge));
    let may_be_text = Vec::from_iter(verdicts.iter().map(Option::is_some));
    if !may_be_text.contains(&true) {
        return Ok(());
    }
    let originals = original_rows(first, &may_be_text)?;
    for ((spec, column), verdict) in specs.iter_mut().zip(&first.columns).zip(verdicts) {
        let Some((is_text, is_early)) = verdict else { continue };
        spec.kind = match values_recur(column, &originals)? {
            true if is_text => ColumnKind::IdsAndText,
            true => continue,
            // A model cannot gain fields, so it gets all that it may need.
            false if is_early => ColumnKind::IdsAndText,
            false => ColumnKind::Text,
        };
    }
    Ok(())
}
