//! JSON strings, written with the fewest escapes that JSON allows.

/// As many bytes as a word has bits.
const BLOCK: usize = 64;

const ONES: u64 = u64::MAX / 255;

/// The letter that follows the backslash, for each byte that has a short escape.
const SHORT_ESCAPES: [u8; 256] = {
    let mut letters = [0; 256];
    letters[0x08] = b'b';
    letters[b'\t' as usize] = b't';
    letters[b'\n' as usize] = b'n';
    letters[0x0c] = b'f';
    letters[b'\r' as usize] = b'r';
    letters[b'"' as usize] = b'"';
    letters[b'\\' as usize] = b'\\';
    letters
};

/// Appends `text` in quotes. Bytes outside ASCII are copied as they are.
#[inline(always)]
pub(crate) fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    match short_and_plain(text) {
        Some(words) => append(out, &words.to_le_bytes(), text.len()),
        None => write_blocks(out, text),
    }
    out.push(b'"');
}

/// Copies all of `bytes` and keeps `length`. A copy of a fixed size needs neither a call nor a branch.
#[inline(always)]
fn append<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Most keys and many values: up to 16 bytes with nothing to escape. It reads from both ends.
#[inline(always)]
fn short_and_plain(text: &[u8]) -> Option<u128> {
    let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    let half = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    let (first, last, shift, checked) = match text.len() {
        length @ 8..=16 => {
            let (first, last) = (word(text.first_chunk()?), word(text.last_chunk()?));
            (first, last, length - 8, [first, last])
        }
        length @ 4..8 => {
            let (first, last) = (half(text.first_chunk()?), half(text.last_chunk()?));
            (first, last, length - 4, [first | last << 32; 2])
        }
        _ => return None,
    };
    let special = |word: u64| {
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        below(word, 0x20) | equal(b'"') | equal(b'\\')
    };
    let plain = special(checked[0]) | special(checked[1]) == 0;
    plain.then(|| u128::from(first) | u128::from(last) << (8 * shift))
}

fn write_blocks(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(window) = text.first_chunk() {
        write_block(out, window, BLOCK);
        text = &text[BLOCK..];
    }
    let mut padded = [b' '; 3 * BLOCK];
    padded[..text.len()].copy_from_slice(text);
    for start in (0..text.len()).step_by(BLOCK) {
        let window = padded[start..].first_chunk().expect("it is padded");
        write_block(out, window, BLOCK.min(text.len() - start));
    }
}

/// Writes the first `length` bytes of the window, a block at most. The rest lets a copy run over.
///
/// It finds all the escapes at once, since a branch for each byte or word is often mispredicted.
#[inline(always)]
fn write_block(out: &mut Vec<u8>, window: &[u8; 2 * BLOCK], length: usize) {
    let flags: [u8; BLOCK] = std::array::from_fn(|at| {
        u8::from((window[at] < 0x20) | (window[at] == b'"') | (window[at] == b'\\'))
    });
    // The multiplication gathers the lowest bit of each of eight bytes into the highest byte.
    let bits =
        |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let mut escapes =
        (flags.as_chunks().0.iter().rev()).fold(0, |all, flags| all << 8 | bits(flags));

    let from = |at: usize| {
        window[at..]
            .first_chunk::<BLOCK>()
            .expect("at most a block is done")
    };
    let mut done = 0;
    while escapes != 0 {
        let at = escapes.trailing_zeros() as usize;
        append(out, from(done), at - done);
        write_escape(out, window[at]);
        done = at + 1;
        escapes &= escapes - 1;
    }
    append(out, from(done), length - done);
}

#[inline]
fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    match SHORT_ESCAPES[usize::from(byte)] {
        0 => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]),
        letter => out.extend_from_slice(&[b'\\', letter]),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_character_is_escaped_as_serde_does_at_every_offset() {
        for character in ('\0'..='\u{a2}').chain(['€', '😀']) {
            for (before, after) in (0..140).flat_map(|before| (0..10).map(move |n| (before, n))) {
                let filler = |length| " #]!".chars().cycle().take(length).collect::<String>();
                let text = format!("{}{character}{}", filler(before), filler(after));
                let mut out = Vec::new();
                super::write_string(&mut out, text.as_bytes());
                assert_eq!(out, serde_json::to_vec(&text).unwrap());
            }
        }
    }

    #[test]
    fn a_string_longer_than_a_block_is_whole() {
        for text in ["\0".repeat(9000), "é\n€x".repeat(3000)] {
            let mut out = Vec::new();
            super::write_string(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
        }
    }
}
