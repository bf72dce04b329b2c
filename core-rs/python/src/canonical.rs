//! Python's values as trees for the canonical JSON writer. Reading them needs the GIL.

use std::ptr;

use proveout_core::canonical::{self, Cause, MAX_DEPTH, Mode, Refusal, Shape, Text, Value};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::iter::{BoundListIterator, BoundTupleIterator};
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

#[pyfunction]
pub fn canonical_json<'py>(value: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(value.py(), &encode(value, Mode::Strict)?))
}

pub fn encode(value: Bound<'_, PyAny>, mode: Mode) -> PyResult<Vec<u8>> {
    canonical::to_vec(&Node(value), mode).map_err(|refusal| exception(*refusal))
}

struct Node<'py>(Bound<'py, PyAny>);

enum Unreadable {
    Type(String),
    KeyType(String),
    Raised(PyErr),
}

impl From<PyErr> for Box<Unreadable> {
    fn from(error: PyErr) -> Self {
        Box::new(Unreadable::Raised(error))
    }
}

/// A string's bytes and the object that owns them. pyo3's `PyBackedStr` does the same, but each one
/// costs a look at thread-local state, which shows when every key of a large value needs one.
struct Str<'py> {
    /// The `str` itself or, if it has a lone surrogate, a `bytes`.
    owner: Bound<'py, PyAny>,
    bytes: *const [u8],
}

impl<'py> Str<'py> {
    #[inline(always)]
    fn new(text: Bound<'py, PyString>) -> Result<Self, Box<Unreadable>> {
        let (bytes, owner) = match text.to_str() {
            Ok(whole) => (ptr::from_ref(whole.as_bytes()), text.into_any()),
            Err(_) => {
                let encoded = with_surrogates(&text)?;
                (ptr::from_ref(encoded.as_bytes()), encoded.into_any())
            }
        };
        Ok(Self { owner, bytes })
    }

    #[inline(always)]
    fn key(key: Bound<'py, PyAny>) -> Result<Self, Box<Unreadable>> {
        match key.cast_into::<PyString>() {
            Ok(key) => Self::new(key),
            Err(error) => Err(Unreadable::KeyType(type_name(&error.into_inner())?).into()),
        }
    }
}

#[cold]
fn with_surrogates<'py>(text: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyBytes>> {
    let class = text.py().get_type::<PyString>();
    let encoded = class.call_method1("encode", (text, "utf-8", "surrogatepass"))?;
    Ok(encoded.cast_into()?)
}

impl AsRef<[u8]> for Str<'_> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `owner` is immutable, and keeps these bytes in place for as long as it lives.
        unsafe { &*self.bytes }
    }
}

impl Text for Str<'_> {
    fn has_lone_surrogate(&self) -> bool {
        self.owner.is_exact_instance_of::<PyBytes>()
    }
}

enum Items<'py> {
    List(BoundListIterator<'py>),
    Tuple(BoundTupleIterator<'py>),
}

impl<'py> Iterator for Items<'py> {
    type Item = Node<'py>;

    fn next(&mut self) -> Option<Node<'py>> {
        match self {
            Self::List(items) => items.next().map(Node),
            Self::Tuple(items) => items.next().map(Node),
        }
    }
}

impl<'py> Value for Node<'py> {
    type Text = Str<'py>;
    type Items = Items<'py>;
    type Error = Box<Unreadable>;

    #[inline(always)]
    fn shape(&self, members: &mut Vec<(Str<'py>, Self)>) -> Result<Shape<'_, Self>, Self::Error> {
        let value = &self.0;
        // A test for an exact type only compares pointers, so those come first.
        Ok(
            if let Ok(text) = value.cast_exact::<PyString>()
                && let Ok(text) = text.to_str()
            {
                Shape::Str(text)
            } else if value.is_exact_instance_of::<PyInt>() {
                integer(value)?
            } else if let Ok(number) = value.cast_exact::<PyFloat>() {
                Shape::Float(number.value())
            } else if let Ok(dict) = value.cast_exact::<PyDict>() {
                for (key, value) in dict {
                    members.push((Str::key(key)?, Node(value)));
                }
                Shape::Object
            } else if let Ok(truth) = value.cast_exact::<PyBool>() {
                Shape::Bool(truth.is_true())
            } else if value.is_none() {
                Shape::Null
            } else if let Ok(list) = value.cast::<PyList>() {
                Shape::Array(Items::List(list.iter()))
            } else {
                return self.rare_shape(members);
            },
        )
    }

    fn identity(&self) -> usize {
        self.0.as_ptr() as usize
    }
}

impl<'py> Node<'py> {
    #[cold]
    fn rare_shape(
        &self,
        members: &mut Vec<(Str<'py>, Self)>,
    ) -> Result<Shape<'_, Self>, Box<Unreadable>> {
        let value = &self.0;
        Ok(if let Ok(tuple) = value.cast::<PyTuple>() {
            Shape::Array(Items::Tuple(tuple.iter()))
        } else if let Ok(text) = value.cast::<PyString>() {
            Shape::Text(Str::new(text.clone())?)
        } else if value.is_instance_of::<PyInt>() {
            integer(value)?
        } else if let Ok(number) = value.cast::<PyFloat>() {
            Shape::Float(number.value())
        } else if let Ok(mapping) = value.cast::<PyMapping>() {
            for member in mapping.items()? {
                let (key, value) = member.extract::<(Bound<'_, PyAny>, Bound<'_, PyAny>)>()?;
                members.push((Str::key(key)?, Node(value)));
            }
            Shape::Object
        } else {
            return Err(Unreadable::Type(type_name(value)?).into());
        })
    }
}

#[inline(always)]
fn integer<'a, 'py>(value: &'a Bound<'py, PyAny>) -> PyResult<Shape<'a, Node<'py>>> {
    value.extract().map(Shape::Integer).or_else(|_| {
        // Python limits the digits that it writes in decimal, but not in hexadecimal.
        let class = value.py().get_type::<PyInt>();
        let hex = class.call_method1("__format__", (value, "x"))?;
        Ok(Shape::HugeInteger(hex.extract()?))
    })
}

fn type_name(value: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(value.get_type().name()?.to_string())
}

fn exception(refusal: Refusal<Box<Unreadable>>) -> PyErr {
    let place = refusal.place();
    PyValueError::new_err(match refusal.cause {
        Cause::InexactInteger => format!(
            "{place} is an integer beyond ±(2**53 - 1), which canonical JSON cannot hold exactly. \
             Pass it as a string."
        ),
        Cause::NotFinite => format!(
            "{place} is NaN or infinite, which JSON cannot hold. Pass None or a string instead."
        ),
        Cause::LoneSurrogate => {
            format!("{place} holds a lone surrogate, which is not Unicode text. Replace it first.")
        }
        Cause::DuplicateKey => format!("{place} occurs twice. The keys of an object must differ."),
        Cause::Cycle => format!("{place} contains itself, which JSON cannot hold."),
        Cause::TooDeep => format!("{place} is nested more than {MAX_DEPTH} levels deep."),
        Cause::Unreadable(unreadable) => {
            return match *unreadable {
                Unreadable::Type(name) => PyTypeError::new_err(format!(
                    "{place} is of type {name}, which JSON cannot hold. \
                     Use None, bool, int, float, str, a list, a tuple or a mapping."
                )),
                Unreadable::KeyType(name) => PyTypeError::new_err(format!(
                    "{place} has a key of type {name}. The keys of a JSON object must be strings."
                )),
                Unreadable::Raised(error) => error,
            };
        }
    })
}
