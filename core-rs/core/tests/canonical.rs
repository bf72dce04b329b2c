use std::convert::Infallible;

use proveout_core::canonical::{self, Cause, MAX_DEPTH, Mode, Shape, Text, Value};
use serde_json::{Value as Json, json};

struct Node<'a>(&'a Json);
struct Key<'a>(&'a str);

impl AsRef<[u8]> for Key<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Text for Key<'_> {
    fn has_lone_surrogate(&self) -> bool {
        false
    }
}

impl<'a> Value for Node<'a> {
    type Text = Key<'a>;
    type Items = std::vec::IntoIter<Self>;
    type Error = Infallible;

    fn shape(&self, members: &mut Vec<(Key<'a>, Self)>) -> Result<Shape<'_, Self>, Infallible> {
        Ok(match self.0 {
            Json::Null => Shape::Null,
            Json::Bool(truth) => Shape::Bool(*truth),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => Shape::Integer(whole),
                None => Shape::Float(number.as_f64().unwrap()),
            },
            Json::String(text) => Shape::Str(text),
            Json::Array(items) => Shape::Array(Vec::from_iter(items.iter().map(Node)).into_iter()),
            Json::Object(map) => {
                members.extend(map.iter().map(|(key, value)| (Key(key), Node(value))));
                Shape::Object
            }
        })
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }
}

fn written(value: &Json, mode: Mode) -> String {
    String::from_utf8(canonical::to_vec(&Node(value), mode).unwrap()).unwrap()
}

#[test]
fn numbers_are_written_as_javascript_writes_them() {
    let numbers = json!([
        1.0,
        -0.0,
        1e21,
        1e20,
        1e-6,
        1e-7,
        5e-324,
        -9007199254740991_i64
    ]);
    assert_eq!(
        written(&numbers, Mode::Strict),
        "[1,0,1e+21,100000000000000000000,0.000001,1e-7,5e-324,-9007199254740991]"
    );
}

#[test]
fn keys_are_in_utf16_order_at_every_level() {
    let value = json!({"\u{fb33}": 1, "😀": {"b": {}, "a": [], "": null}, "€": true});
    assert_eq!(
        written(&value, Mode::Strict),
        "{\"€\":true,\"😀\":{\"\":null,\"a\":[],\"b\":{}},\"\u{fb33}\":1}"
    );
}

#[test]
fn an_inexact_integer_is_refused_with_its_place() {
    let value = json!({"rows": [0, 1_i64 << 53]});
    let refusal = canonical::to_vec(&Node(&value), Mode::Strict).unwrap_err();
    assert_eq!(refusal.cause, Cause::InexactInteger);
    assert_eq!(refusal.place(), r#"value["rows"][1]"#);
}

#[test]
fn the_lenient_mode_tells_a_large_integer_from_the_float_with_its_digits() {
    assert_ne!(
        written(&json!(10_i64.pow(18)), Mode::Lenient),
        written(&json!(1e18), Mode::Lenient)
    );
}

#[test]
fn depth_is_limited() {
    // Without optimisation, frames are several times as large.
    let roomy = std::thread::Builder::new().stack_size(64 << 20);
    let test = || {
        let nested = |depth| (0..depth).fold(json!(0), |inner, _| Json::Array(vec![inner]));
        assert_eq!(
            written(&nested(MAX_DEPTH), Mode::Strict).len(),
            2 * MAX_DEPTH + 1
        );
        let refusal = canonical::to_vec(&Node(&nested(MAX_DEPTH + 1)), Mode::Lenient).unwrap_err();
        assert_eq!(refusal.cause, Cause::TooDeep);
    };
    roomy.spawn(test).unwrap().join().unwrap();
}
