//! Vowpal Wabbit's text: `label weight tag|namespace:weight name:value ... |namespace ...`, an example a line.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, Float32Array, Float64Array, RecordBatch};
use arrow_buffer::OffsetBuffer;
use hashbrown::HashTable;
use memchr::{memchr, memchr_iter};
use rayon::prelude::*;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::text::{float, lines, pieces, shown, texts};
use crate::data::arrays;
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::Tasks;
use crate::simd::*;

/// Each becomes a column. More are most likely features that touch their bar.
pub const MAX_NAMESPACES: usize = 1000;

/// Names, numbered in order of first appearance.
#[derive(Default)]
struct Names<'a> {
    names: Vec<&'a [u8]>,
    places: HashTable<usize>,
}

impl<'a> Names<'a> {
    /// Most lines name the same namespaces in the same order, so `guess` is nearly always right.
    #[inline]
    fn find(&self, name: &[u8], guess: usize) -> Option<usize> {
        if self.names.get(guess).is_some_and(|known| known.len() == name.len() && known.iter().eq(name)) {
            return Some(guess);
        }
        self.places.find(xxh3_64(name), |&place| self.names[place] == name).copied()
    }

    fn add(&mut self, name: &'a [u8], guess: usize) -> usize {
        self.find(name, guess).unwrap_or_else(|| {
            self.names.push(name);
            let place = self.names.len() - 1;
            self.places.insert_unique(xxh3_64(name), place, |&place| xxh3_64(self.names[place]));
            place
        })
    }
}

#[inline(always)]
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// The start of `text`, up to a space, a bar, a colon or the end of the line.
#[inline(always)]
fn word(text: &[u8]) -> &[u8] {
    let is_end = |byte: &u8| matches!(byte, b' ' | b'\t' | b'|' | b':' | b'\n' | b'\r');
    &text[..text.iter().position(is_end).unwrap_or(text.len())]
}

/// What comes before a line's first bar.
struct Head<'a> {
    label: Option<f64>,
    weight: Option<f64>,
    tag: Option<&'a [u8]>,
}

impl<'a> Head<'a> {
    fn read(text: &'a [u8]) -> Result<Self> {
        // Vowpal Wabbit reads from after the first tab. One that only stands before the bar is a space.
        let tab = memchr(b'\t', text).filter(|&tab| !text[tab..].iter().all(is_space));
        let before_tab = tab.map(|tab| text[..tab].trim_ascii()).filter(|before| !before.is_empty());
        let text = &text[tab.map_or(0, |tab| tab + 1)..];
        let mut words = text.split(is_space).filter(|word| !word.is_empty());
        let touches_bar = text.last().is_some_and(|last| !is_space(last));
        let is_tag = |word: &&[u8]| touches_bar || word.starts_with(b"'");
        let tag = words.clone().next_back().filter(is_tag).and_then(|_| words.next_back());
        let mut number = || words.next().map(head_number).transpose();
        let (label, weight) = (number()?, number()?);
        ensure!(number()?.unwrap_or(0.0) == 0.0, "a base prediction after the weight is not supported");
        Ok(Self { label, weight, tag: tag.or(before_tab).map(|tag| tag.strip_prefix(b"'").unwrap_or(tag)) })
    }
}

fn head_number(word: &[u8]) -> Result<f64> {
    match float::<f64>(word).filter(|number| number.is_finite()) {
        Some(number) => Ok(number),
        None if word.contains(&b':') || word.contains(&b',') || word[0].is_ascii_alphabetic() => {
            Err(invalid!(
                "{} is no plain label; the multi-line, contextual bandit (cb, ccb, slates), cost-sensitive \
             (csoaa) and multilabel formats are not supported",
                shown(word)
            ))
        }
        None => Err(invalid!("{} is no label or weight", shown(word))),
    }
}

/// What some text holds.
#[derive(Default, Serialize)]
pub struct VowpalSurvey {
    /// In order of first appearance. The one with no name is empty.
    pub namespaces: Vec<String>,
    pub has_weights: bool,
    pub has_tags: bool,
}

/// Looks through whole lines. Faults are left for [`parse`], which knows their lines.
pub fn survey(text: &[u8]) -> Result<VowpalSurvey> {
    let of_piece = |piece| {
        let mut names = Names::default();
        let mut survey = VowpalSurvey::default();
        for line in lines(piece) {
            if let Some(Ok(head)) = memchr(b'|', line).map(|bar| Head::read(&line[..bar])) {
                survey.has_weights |= head.weight.is_some();
                survey.has_tags |= head.tag.is_some();
            }
            memchr_iter(b'|', line).fold(0, |guess, bar| names.add(word(&line[bar + 1..]), guess) + 1);
        }
        (names, survey)
    };
    let mut names = Names::default();
    let mut all = VowpalSurvey::default();
    for (found, survey) in pieces(text).into_par_iter().map(of_piece).collect_vec() {
        found.names.into_iter().for_each(|name| _ = names.add(name, 0));
        all.has_weights |= survey.has_weights;
        all.has_tags |= survey.has_tags;
    }
    ensure!(
        names.names.len() <= MAX_NAMESPACES,
        "it has more than {MAX_NAMESPACES} namespaces; put a space after each bar that has no name"
    );
    let as_text = names.names.iter().map(|name| std::str::from_utf8(name).map(str::to_owned));
    all.namespaces = as_text.collect::<Result<_, _>>().map_err(|_| not_utf8())?;
    Ok(all)
}

fn not_utf8() -> Error {
    invalid!("it is not UTF-8 text; convert it")
}

/// One namespace's features in some rows.
#[derive(Clone, Default)]
struct Namespace {
    names: Vec<u8>,
    name_offsets: Vec<i32>,
    values: Vec<f32>,
    row_offsets: Vec<i32>,
}

/// The number after a colon at the start of `text`, or 1; and the rest.
#[inline(always)]
fn value(text: &[u8]) -> Result<(f32, &[u8])> {
    let Some(text) = text.strip_prefix(b":") else { return Ok((1.0, text)) };
    let (spelled, rest) = text.split_at(word(text).len());
    match float::<f32>(spelled) {
        Some(number) if number.is_finite() && !rest.starts_with(b":") => Ok((number, rest)),
        _ => Err(invalid!("{} after a colon is no finite number; write ids like name=text", shown(spelled))),
    }
}

/// The name at the start of `text`. A value that is text, as in `city:paris`, is part of it.
#[inline(always)]
fn feature_name(text: &[u8]) -> &[u8] {
    let name = word(text);
    let is_text =
        |value: &[u8]| !b"+-.0123456789 \t|:".contains(&value[0]) && float::<f32>(word(value)).is_none();
    match &text[name.len()..] {
        [b':', value @ ..] if !name.is_empty() && !value.is_empty() && is_text(value) => {
            &text[..text.iter().position(|byte| is_space(byte) || *byte == b'|').unwrap_or(text.len())]
        }
        _ => name,
    }
}

impl Namespace {
    /// Reads short names that have no value and one space after them, as most do, and returns the rest.
    #[inline(always)]
    fn read_plain<'a, S: Simd>(&mut self, simd: S, mut text: &'a [u8], scale: f32) -> &'a [u8] {
        while let Some(block) = text.first_chunk::<16>() {
            let bytes = u8x16::load_array_ref(simd, block);
            let ends = bytes.simd_le(b' ') | bytes.simd_eq(b'|') | bytes.simd_eq(b':');
            let length = ends.to_bitmask().trailing_zeros() as usize;
            if length == 0 || block.get(length) != Some(&b' ') {
                break;
            }
            // A copy of a fixed size is quicker than one of just the name.
            let end = self.names.len() + length;
            self.names.extend_from_slice(block);
            self.names.truncate(end);
            self.name_offsets.push(end as i32);
            self.values.push(scale);
            text = &text[length + 1..];
        }
        text
    }

    /// Reads features up to the next bar, and returns the text from there.
    #[inline(always)]
    fn read<'a, S: Simd>(&mut self, simd: S, mut text: &'a [u8], scale: f32) -> Result<&'a [u8]> {
        let mut nameless = 0;
        loop {
            text = self.read_plain(simd, text, scale);
            match text {
                [] | [b'|', ..] => return Ok(text),
                [b' ' | b'\t', rest @ ..] => text = rest,
                _ => {
                    let name = feature_name(text);
                    let (value, rest) = value(&text[name.len()..])?;
                    // A feature with no name is known by its place, as Vowpal Wabbit numbers them.
                    if name.is_empty() {
                        self.names.extend(itoa::Buffer::new().format(nameless).as_bytes());
                        nameless += 1;
                    }
                    self.names.extend_from_slice(name);
                    self.name_offsets.push(self.names.len() as i32);
                    self.values.push((scale * value).clamp(f32::MIN, f32::MAX));
                    text = rest;
                }
            }
        }
    }

    fn finish(self) -> Result<ArrayRef> {
        let names = texts(self.names, self.name_offsets, None).ok_or_else(not_utf8)?;
        let values = Float32Array::from(self.values);
        arrays::maps(Arc::new(names), Arc::new(values), OffsetBuffer::new(self.row_offsets.into()), None)
    }
}

struct ExampleColumns {
    labels: Vec<Option<f64>>,
    weights: Vec<f64>,
    tags: StringBuilder,
    /// One more than are wanted, for all the others.
    namespaces: Vec<Namespace>,
    lines: usize,
}

impl ExampleColumns {
    #[inline(always)]
    fn read_line<S: Simd>(&mut self, simd: S, line: &[u8], wanted: &Names) -> Result<()> {
        let Some(bar) = memchr(b'|', line) else {
            ensure!(line.iter().all(is_space), "{} has no | before its features", shown(line));
            return Ok(());
        };
        let head = Head::read(&line[..bar])?;
        let mut text = &line[bar..];
        let mut guess = 0;
        while let Some(rest) = text.strip_prefix(b"|") {
            let name = word(rest);
            let (scale, features) = if name.is_empty() { (1.0, rest) } else { value(&rest[name.len()..])? };
            let place = wanted.find(name, guess).unwrap_or(wanted.names.len());
            text = self.namespaces[place].read(simd, features, scale)?;
            guess = place + 1;
        }
        for features in &mut self.namespaces {
            features.row_offsets.push(features.values.len() as i32);
        }
        self.labels.push(head.label);
        self.weights.push(head.weight.unwrap_or(1.0));
        self.tags.append_option(head.tag.map(String::from_utf8_lossy));
        Ok(())
    }

    fn finish(mut self) -> Result<RecordBatch> {
        self.namespaces.pop();
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Float64Array::from(self.labels)),
            Arc::new(Float64Array::from(self.weights)),
            Arc::new(self.tags.finish()),
        ];
        for features in self.namespaces {
            columns.push(features.finish()?);
        }
        let numbered =
            columns.into_iter().enumerate().map(|(place, column)| (place.to_string(), column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(numbered)?)
    }
}

/// Parses up to 1 GiB of whole lines, in parallel, into the label, the weight, the tag, and a map from name to value
/// for each of `namespaces`. It adds the lines that it reads to `line_count`, which numbers them for messages.
pub fn parse(text: &[u8], namespaces: &[String], line_count: &mut usize) -> Result<Vec<RecordBatch>> {
    ensure!(text.len() <= 1 << 30, "pass less text at a time");
    let mut wanted = Names::default();
    namespaces.iter().for_each(|name| _ = wanted.add(name.as_bytes(), 0));
    let empty = Namespace { name_offsets: vec![0], row_offsets: vec![0], ..Namespace::default() };
    let of_piece = |piece| {
        let mut examples = ExampleColumns {
            labels: Vec::new(),
            weights: Vec::new(),
            tags: StringBuilder::new(),
            namespaces: vec![empty.clone(); wanted.names.len() + 1],
            lines: 0,
        };
        let outcome = lines(piece).try_for_each(|line| {
            examples.lines += 1;
            vectorised!(simd => examples.read_line(simd, line, &wanted))
        });
        (examples.lines, outcome.map(|()| examples.finish()))
    };
    let numbered = |(lines, outcome): (usize, Result<_>)| {
        *line_count += lines;
        outcome.map_err(|fault| invalid!("line {line_count}: {fault}"))?
    };
    pieces(text).into_par_iter().map(of_piece).collect_vec().into_iter().map(numbered).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default()
        })]

        #[test]
        fn any_text_gives_a_row_for_each_example_or_names_a_line(text in "[01a|:' .\t\r\n-]{0,30}") {
            let namespaces = survey(text.as_bytes()).unwrap().namespaces;
            match parse(text.as_bytes(), &namespaces, &mut 0) {
                Ok(batches) => prop_assert_eq!(
                    batches.iter().map(RecordBatch::num_rows).sum::<usize>(),
                    text.split(['\r', '\n']).filter(|line| line.contains('|')).count()
                ),
                Err(error) => prop_assert!(error.to_string().starts_with("line ")),
            }
        }
    }
}
