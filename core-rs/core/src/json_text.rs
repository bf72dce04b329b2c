//! JSON strings, written with the fewest escapes that JSON allows.

const ONES: u64 = u64::MAX / 255;

/// Appends `text` in quotes. Bytes outside ASCII are copied as they are.
pub(crate) fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text;
    loop {
        let (plain, tail) = rest.split_at(plain_length(rest));
        out.extend_from_slice(plain);
        let Some((&byte, tail)) = tail.split_first() else {
            break;
        };
        write_escape(out, byte);
        rest = tail;
    }
    out.push(b'"');
}

/// How many bytes at the start need no escape. It looks at eight at a time.
fn plain_length(text: &[u8]) -> usize {
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        // A borrow can set a false flag only above a true one, so the lowest flag is exact.
        let flags = below(word, 0x20) | equal(b'"') | equal(b'\\');
        if flags != 0 {
            return index * 8 + flags.trailing_zeros() as usize / 8;
        }
    }
    let special = |&byte: &u8| byte < 0x20 || byte == b'"' || byte == b'\\';
    words.len() * 8 + tail.iter().position(special).unwrap_or(tail.len())
}

fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        0x08 => b'b',
        b'\t' => b't',
        b'\n' => b'n',
        0x0c => b'f',
        b'\r' => b'r',
        _ => {
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]);
            return;
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_character_is_escaped_as_serde_does_at_every_offset() {
        for character in ('\0'..='\u{a2}').chain(['€', '😀']) {
            for offset in 0..18 {
                let text = format!("{}{character} #]", "é!".repeat(offset));
                let mut out = Vec::new();
                super::write_string(&mut out, text.as_bytes());
                assert_eq!(out, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}
