//! The protobuf wire format, read in place. A generated decoder would allocate for every string.

use super::Error;

pub enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Bytes(&'a [u8]),
}

/// The fields of one message, in order.
pub struct Fields<'a>(pub &'a [u8]);

#[derive(Debug)]
pub enum Broken {
    Truncated,
    NotProtobuf,
    TooDeep,
}

impl From<Broken> for Error {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Truncated => {
                Self::malformed("a protobuf field runs past the end of its message")
            }
            Broken::NotProtobuf => Self::malformed("it is not protobuf"),
            Broken::TooDeep => Self::malformed(format_args!(
                "an attribute is nested more than {} levels deep",
                super::MAX_NESTING
            )),
        }
    }
}

impl<'a> Fields<'a> {
    /// The next field and its number.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Field<'a>)>, Broken> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag & 7 {
            _ if tag >> 3 == 0 => return Err(Broken::NotProtobuf),
            2 => {
                let length = usize::try_from(self.varint()?).or(Err(Broken::Truncated))?;
                Field::Bytes(self.0.split_off(..length).ok_or(Broken::Truncated)?)
            }
            0 => Field::Varint(self.varint()?),
            1 => Field::Fixed64(u64::from_le_bytes(self.fixed()?)),
            5 => self.fixed::<4>().map(|_| Field::Fixed32)?,
            _ => return Err(Broken::NotProtobuf),
        };
        Ok(Some((tag >> 3, field)))
    }

    /// The next message or string with this field number.
    #[inline(always)]
    pub fn next_of(&mut self, wanted: u64) -> Result<Option<&'a [u8]>, Broken> {
        while let Some(field) = self.next()? {
            if let (number, Field::Bytes(bytes)) = field
                && number == wanted
            {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Broken> {
        let mut value = 0;
        for shift in (0..70).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(Broken::Truncated)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Broken::NotProtobuf)
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Broken> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Broken::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

/// Writes fields. Their numbers are below 16, so that a tag is one byte.
#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn varint(&mut self, number: u8, value: u64) {
        self.0.push(number << 3);
        self.raw_varint(value);
    }

    pub fn fixed64(&mut self, number: u8, value: u64) {
        self.0.push(number << 3 | 1);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, number: u8, value: &[u8]) {
        self.0.push(number << 3 | 2);
        self.raw_varint(value.len() as u64);
        self.0.extend_from_slice(value);
    }

    /// The length is filled in afterwards, padded to four bytes, which hold up to 256 MiB.
    pub fn message<T>(&mut self, number: u8, content: impl FnOnce(&mut Self) -> T) -> T {
        self.0
            .extend_from_slice(&[number << 3 | 2, 0x80, 0x80, 0x80, 0]);
        let start = self.0.len();
        let result = content(self);
        let length = self.0.len() - start;
        for (place, byte) in self.0[start - 4..start].iter_mut().enumerate() {
            *byte |= (length >> (7 * place)) as u8 & 0x7f;
        }
        result
    }

    fn raw_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
