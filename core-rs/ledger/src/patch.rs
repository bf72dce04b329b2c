//! One file's change, as `git diff --binary --full-index` writes it.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};

use crate::copies::Copies;
use crate::limits::Unavailable;
use crate::lines;
use crate::tree::{SYMLINK, Version};

const CONTEXT: usize = 3;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

struct Side {
    mode: u32,
    bytes: Vec<u8>,
}

/// Empty if only permission bits that git does not know have changed.
pub(crate) fn of_file(
    path: &[u8],
    before: Option<Version>,
    after: Option<Version>,
    copies: &Copies,
) -> Result<Vec<u8>, Unavailable> {
    let load = |version: Version| {
        let mode = version.git_mode();
        copies
            .read_all(&version.content)
            .map(|bytes| Side { mode, bytes })
    };
    let (before, after) = (before.map(load).transpose()?, after.map(load).transpose()?);
    let mut out = Vec::new();
    match (&before, &after) {
        // To git, a change of type is a deletion and an addition.
        (Some(old), Some(new)) if (old.mode == SYMLINK) != (new.mode == SYMLINK) => {
            section(&mut out, path, Some(old), None);
            section(&mut out, path, None, Some(new));
        }
        (Some(old), Some(new)) if old.mode == new.mode && old.bytes == new.bytes => {}
        _ => section(&mut out, path, before.as_ref(), after.as_ref()),
    }
    Ok(out)
}

fn put(out: &mut Vec<u8>, line: impl AsRef<str>) {
    out.extend(line.as_ref().as_bytes());
    out.push(b'\n');
}

fn section(out: &mut Vec<u8>, path: &[u8], before: Option<&Side>, after: Option<&Side>) {
    let (old_name, new_name) = (quoted("a/", path), quoted("b/", path));
    put(out, format!("diff --git {old_name} {new_name}"));
    let mut same_mode = String::new();
    match (before.map(|side| side.mode), after.map(|side| side.mode)) {
        (None, Some(new)) => put(out, format!("new file mode {new:o}")),
        (Some(old), None) => put(out, format!("deleted file mode {old:o}")),
        (Some(old), Some(new)) if old != new => {
            put(out, format!("old mode {old:o}\nnew mode {new:o}"))
        }
        (mode, _) => same_mode = format!(" {:o}", mode.unwrap_or_default()),
    }
    let [old, new] = [before, after].map(|side| side.map(|side| side.bytes.as_slice()));
    if old == new {
        return;
    }
    put(
        out,
        format!("index {}..{}{same_mode}", blob_id(old), blob_id(new)),
    );

    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    if lines::is_binary(old) || lines::is_binary(new) {
        put(out, "GIT binary patch");
        literal(out, new);
        literal(out, old);
    } else if old != new {
        for (sign, side, name) in [("---", before, old_name), ("+++", after, new_name)] {
            let name = if side.is_some() { &name } else { "/dev/null" };
            let end_of_name = if name.contains(' ') { "\t" } else { "" };
            put(out, format!("{sign} {name}{end_of_name}"));
        }
        hunks(out, &lines::split(old), &lines::split(new));
    }
}

fn blob_id(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else {
        return "0".repeat(40);
    };
    let header = format!("blob {}\0", bytes.len());
    hex::encode(Sha1::new_with_prefix(header).chain_update(bytes).finalize())
}

fn quoted(prefix: &str, path: &[u8]) -> String {
    let mut name = String::from(prefix);
    for &byte in path {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte as char]),
            7..=13 => name.extend(['\\', b"abtnvfr"[usize::from(byte - 7)] as char]),
            b' '..=b'~' => name.push(byte as char),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') {
        format!("\"{name}\"")
    } else {
        name
    }
}

fn hunks(out: &mut Vec<u8>, old: &[&[u8]], new: &[&[u8]]) {
    let edits = lines::edits(old, new);
    for hunk in edits.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
        let lead = first.before.start.min(CONTEXT);
        let trail = (old.len() - last.before.end).min(CONTEXT);
        let old_range = range(first.before.start - lead, last.before.end + trail);
        let new_range = range(first.after.start - lead, last.after.end + trail);
        put(out, format!("@@ -{old_range} +{new_range} @@"));
        let mut next = first.before.start - lead;
        for edit in hunk {
            put_lines(out, b' ', &old[next..edit.before.start]);
            put_lines(out, b'-', &old[edit.before.clone()]);
            put_lines(out, b'+', &new[edit.after.clone()]);
            next = edit.before.end;
        }
        put_lines(out, b' ', &old[next..next + trail]);
    }
}

fn range(start: usize, end: usize) -> String {
    match end - start {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        length => format!("{},{length}", start + 1),
    }
}

fn put_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend(*line);
        if !line.ends_with(b"\n") {
            put(out, "\n\\ No newline at end of file");
        }
    }
}

/// The whole content, deflated, in lines of base 85 that each begin with a letter for their length.
fn literal(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, format!("literal {}", bytes.len()));
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    let deflated = encoder.write_all(bytes).and_then(|()| encoder.finish());
    for line in deflated.expect("a Vec takes any write").chunks(52) {
        let length = line.len() as u8;
        out.push(if length <= 26 {
            b'A' + length - 1
        } else {
            b'a' + length - 27
        });
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded);
            out.extend(
                [4, 3, 2, 1, 0].map(|power| BASE85[(value / 85u32.pow(power) % 85) as usize]),
            );
        }
        out.push(b'\n');
    }
    out.push(b'\n');
}
