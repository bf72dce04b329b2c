//! Texts compared line by line. A line includes its "\n", so CRLF and a missing last newline are kept.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

const MAX_LINES: usize = 1_000_000;

/// The lines `before` of one text became the lines `after` of the other.
pub(crate) struct Edit {
    pub before: Range<usize>,
    pub after: Range<usize>,
}

/// Also true of a text with so many lines that comparing them could use up the sandbox's memory.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) || bytes.iter().filter(|&&byte| byte == b'\n').count() > MAX_LINES
}

pub(crate) fn split(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

pub(crate) fn edits(before: &[&[u8]], after: &[&[u8]]) -> Vec<Edit> {
    let mut input = InternedInput::default();
    input.update_before(before.iter().copied());
    input.update_after(after.iter().copied());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    let edit = |hunk: imara_diff::Hunk| Edit {
        before: widen(hunk.before),
        after: widen(hunk.after),
    };
    diff.hunks().map(edit).collect()
}

/// Makes the change from `found` to `left` on `other`, which is another version of `found`.
/// Where both differ from `found` in the same lines, `left` wins.
pub(crate) fn replay(found: &[u8], left: &[u8], other: &[u8]) -> Vec<u8> {
    let (found, left, other) = (split(found), split(left), split(other));
    let wanted = edits(&found, &left);
    let collides = |lines: &Range<usize>| {
        let nearby = &wanted[wanted.partition_point(|edit| edit.before.end < lines.start)..];
        let mut nearby = nearby
            .iter()
            .map(|edit| &edit.before)
            .take_while(|near| near.start <= lines.end);
        nearby.any(|near| near == lines || (near.start < lines.end && lines.start < near.end))
    };
    let kept = edits(&found, &other)
        .into_iter()
        .filter(|edit| !collides(&edit.before));
    let mut replacements: Vec<_> = kept.map(|edit| (edit.before, &other[edit.after])).collect();
    replacements.extend(
        wanted
            .iter()
            .map(|edit| (edit.before.clone(), &left[edit.after.clone()])),
    );
    replacements.sort_by_key(|(lines, _)| (lines.start, lines.end));

    let (mut merged, mut next) = (Vec::new(), 0);
    for (lines, replacement) in replacements {
        merged.extend([&found[next..lines.start], replacement]);
        next = lines.end;
    }
    merged.push(&found[next..]);
    let mut text: Vec<u8> = Vec::new();
    for line in merged.into_iter().flatten() {
        if text.last().is_some_and(|&byte| byte != b'\n') {
            text.push(b'\n');
        }
        text.extend(*line);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_replayed_without_what_others_wrote() {
        // One letter is one line.
        let text = |letters: &str| -> Vec<u8> {
            letters.bytes().flat_map(|letter| [letter, b'\n']).collect()
        };
        for (found, left, other, expected) in [
            ("aEb", "aEbc", "ab", "abc"),
            ("aE", "aEc", "a", "ac"),
            ("aEb", "aXb", "ab", "aXb"),
            ("E", "xy", "abc", "xy"),
            ("ab", "axb", "axb", "axb"),
            ("abc", "abcy", "xabc", "xabcy"),
            ("aEFb", "aExFb", "ab", "aExFb"),
        ] {
            let replayed = replay(&text(found), &text(left), &text(other));
            assert_eq!(replayed, text(expected), "{found} to {left} on {other}");
        }
        assert_eq!(replay(b"a\nE\n", b"a\nE\nc", b"a"), b"a\nc");
    }
}
