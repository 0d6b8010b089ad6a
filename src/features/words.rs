//! The words of a text, by the boundaries of Unicode's Annex 29.
//!
//! That needs no dictionary. Where a script has no spaces, as Chinese and Thai, each character is a word, and so
//! pairs of neighbours stand in for its real words.

use unicode_segmentation::UnicodeSegmentation;

/// As they are written. Bytes that are no UTF-8 part words as a space does.
pub(super) fn words_of(text: &[u8]) -> impl Iterator<Item = &str> {
    // ASCII is cut several times as fast, so one accent or emoji should slow only its own piece.
    let pieces = text.utf8_chunks().flat_map(|chunk| chunk.valid().split_ascii_whitespace());
    pieces.flat_map(str::unicode_words)
}

/// The first and the last word of a label that spaces cut into several.
#[inline]
pub(super) fn outer_words(label: &[u8]) -> Option<[&[u8]; 2]> {
    let mut words = label.trim_ascii().split(|&byte| byte == b' ');
    Some([words.next()?, words.next_back()?])
}

/// Writes a word in lower case over `buffer`.
#[inline]
pub(super) fn lower_cased<'a>(word: &str, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    if word.is_ascii() {
        buffer.push_str(word);
        buffer.make_ascii_lowercase();
    } else {
        // Greek has two small sigmas for one capital.
        let letters = word.chars().flat_map(char::to_lowercase);
        buffer.extend(letters.map(|letter| if letter == 'ς' { 'σ' } else { letter }));
    }
    buffer
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(text: &[u8]) -> Vec<String> {
        words_of(text).map(|word| lower_cased(word, &mut String::new()).to_owned()).collect()
    }

    #[test]
    fn any_script_has_words() {
        assert_eq!(words(b"Don't STOP: 3.5 km\xffaway!"), ["don't", "stop", "3.5", "km", "away"]);
        assert_eq!(
            words("ΟΔΟΣ οδος 北京ホテル ที่พัก".as_bytes()),
            ["οδοσ", "οδοσ", "北", "京", "ホテル", "ที่", "พั", "ก"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default()
        })]

        #[test]
        fn the_quick_paths_give_the_words_of_the_general_rules(
            text in "[\\x00-\\x7f]{0,40}|[aZ19_.,;:'\" \\n-]{0,30}|[aZ1_.,' \\tÉΣςİ’北カก\u{301}😀]{0,30}"
        ) {
            let plain = text.split_word_bounds().filter(|word| word.chars().any(char::is_alphanumeric));
            let plain = Vec::from_iter(plain.map(|word| word.to_lowercase().replace('ς', "σ")));
            prop_assert_eq!(words(text.as_bytes()), plain);
        }
    }
}
