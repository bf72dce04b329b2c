//! Canonical JSON (RFC 8785), written straight from the caller's own values.

use std::cmp::Ordering;
use std::fmt;

use crate::json_text::write_string;

/// How many arrays and objects may enclose a value.
pub const MAX_DEPTH: usize = 1000;

/// Past this, a double cannot tell an integer from its neighbour.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// RFC 8785.
    Strict,
    /// The same bytes for all that RFC 8785 takes. What it refuses (large integers, NaN, infinities,
    /// lone surrogates) gets a spelling that no other value has. The result is for hashing only.
    Lenient,
}

/// A string as UTF-8, with any lone surrogate encoded as if it were a character.
pub trait Text: AsRef<[u8]> {
    fn has_lone_surrogate(&self) -> bool;
}

pub enum Shape<'a, V: Value> {
    Null,
    Bool(bool),
    Integer(i64),
    /// An integer outside `i64`, in hexadecimal.
    HugeInteger(String),
    Float(f64),
    Str(&'a str),
    /// For a string that `Str` cannot hold.
    Text(V::Text),
    Array(V::Items),
    /// The members were appended to the vector that [`Value::shape`] was given.
    Object,
}

/// A node of a tree that is to be written.
pub trait Value: Sized {
    type Text: Text;
    type Items: Iterator<Item = Self>;
    type Error;

    fn shape(&self, members: &mut Vec<(Self::Text, Self)>) -> Result<Shape<'_, Self>, Self::Error>;

    /// Equal for two nodes only if they are the same node.
    fn identity(&self) -> usize;
}

#[derive(Debug, PartialEq)]
pub enum Cause<E> {
    InexactInteger,
    NotFinite,
    LoneSurrogate,
    DuplicateKey,
    Cycle,
    TooDeep,
    Unreadable(E),
}

/// Why a value cannot be written, and where in it the cause lies.
#[derive(Debug)]
pub struct Refusal<E> {
    pub cause: Cause<E>,
    /// Innermost first.
    steps: Vec<String>,
}

impl<E> Refusal<E> {
    fn new(cause: Cause<E>) -> Box<Self> {
        let steps = Vec::new();
        Box::new(Self { cause, steps })
    }

    fn inside(mut self: Box<Self>, step: impl fmt::Debug) -> Box<Self> {
        self.steps.push(format!("[{step:?}]"));
        self
    }

    /// Such as `value["rows"][3]`.
    pub fn place(&self) -> String {
        const SHOWN: usize = 12;
        let steps: String = self.steps.iter().rev().take(SHOWN).cloned().collect();
        let more = if self.steps.len() > SHOWN { "…" } else { "" };
        format!("value{steps}{more}")
    }
}

pub fn to_vec<V: Value>(value: &V, mode: Mode) -> Result<Vec<u8>, Box<Refusal<V::Error>>> {
    let mut writer = Writer {
        out: Vec::with_capacity(256),
        mode,
        ancestors: Vec::new(),
        members: Vec::new(),
    };
    writer.value(value)?;
    Ok(writer.out)
}

type Written<V> = Result<(), Box<Refusal<<V as Value>::Error>>>;

struct Writer<V: Value> {
    out: Vec<u8>,
    mode: Mode,
    ancestors: Vec<usize>,
    /// The members still to be written of every open object, the next one last.
    members: Vec<(V::Text, V)>,
}

impl<V: Value> Writer<V> {
    fn value(&mut self, value: &V) -> Written<V> {
        let outer_members = self.members.len();
        let shape = value.shape(&mut self.members);
        match shape.map_err(|error| Refusal::new(Cause::Unreadable(error)))? {
            Shape::Null => self.word("null"),
            Shape::Bool(true) => self.word("true"),
            Shape::Bool(false) => self.word("false"),
            Shape::Integer(number) if number.unsigned_abs() <= MAX_EXACT_INTEGER => {
                self.word(itoa::Buffer::new().format(number))
            }
            Shape::Integer(number) => self.beyond(Cause::InexactInteger, &format!("{number}n")),
            Shape::HugeInteger(hex) => self.beyond(Cause::InexactInteger, &format!("#{hex}")),
            Shape::Float(number) if number.is_finite() => {
                self.word(ryu_js::Buffer::new().format_finite(number))
            }
            Shape::Float(number) => self.beyond(Cause::NotFinite, &number.to_string()),
            Shape::Str(text) => {
                write_string(&mut self.out, text.as_bytes());
                Ok(())
            }
            Shape::Text(text) => self.text(&text),
            Shape::Array(items) => self.enclosed(value, *b"[]", |writer| writer.items(items)),
            Shape::Object => self.enclosed(value, *b"{}", |writer| writer.members(outer_members)),
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Written<V> {
        self.out.extend_from_slice(word.as_bytes());
        Ok(())
    }

    /// Writes what only the lenient mode takes.
    fn beyond(&mut self, cause: Cause<V::Error>, spelling: &str) -> Written<V> {
        match self.mode {
            Mode::Strict => Err(Refusal::new(cause)),
            Mode::Lenient => self.word(spelling),
        }
    }

    #[inline(always)]
    fn text(&mut self, text: &V::Text) -> Written<V> {
        if self.mode == Mode::Strict && text.has_lone_surrogate() {
            return Err(Refusal::new(Cause::LoneSurrogate));
        }
        write_string(&mut self.out, text.as_ref());
        Ok(())
    }

    fn enclosed(
        &mut self,
        value: &V,
        [open, close]: [u8; 2],
        content: impl FnOnce(&mut Self) -> Written<V>,
    ) -> Written<V> {
        if self.ancestors.contains(&value.identity()) {
            return Err(Refusal::new(Cause::Cycle));
        }
        if self.ancestors.len() == MAX_DEPTH {
            return Err(Refusal::new(Cause::TooDeep));
        }
        self.ancestors.push(value.identity());
        self.out.push(open);
        content(self)?;
        self.out.push(close);
        self.ancestors.pop();
        Ok(())
    }

    fn items(&mut self, items: V::Items) -> Written<V> {
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            self.value(&item).map_err(|refusal| refusal.inside(index))?;
        }
        Ok(())
    }

    fn members(&mut self, first: usize) -> Written<V> {
        self.members[first..].sort_unstable_by(|a, b| utf16_order(b.0.as_ref(), a.0.as_ref()));
        while self.members.len() > first
            && let Some((key, value)) = self.members.pop()
        {
            self.member(&key, &value, first)
                .map_err(|refusal| refusal.inside(String::from_utf8_lossy(key.as_ref())))?;
        }
        Ok(())
    }

    fn member(&mut self, key: &V::Text, value: &V, first: usize) -> Written<V> {
        self.text(key)?;
        self.out.push(b':');
        self.value(value)?;
        match self.members[first..].last() {
            Some((next, _)) if next.as_ref() == key.as_ref() => {
                Err(Refusal::new(Cause::DuplicateKey))
            }
            Some(_) => self.word(","),
            None => Ok(()),
        }
    }
}

/// UTF-16 sorts as UTF-8 does, except that U+E000 to U+FFFF come after the supplementary planes.
#[inline]
fn utf16_order(a: &[u8], b: &[u8]) -> Ordering {
    let rank = |byte: u8| (matches!(byte, 0xee | 0xef), byte);
    match a.iter().zip(b).find(|(a, b)| a != b) {
        Some((&a, &b)) => rank(a).cmp(&rank(b)),
        None => a.len().cmp(&b.len()),
    }
}
