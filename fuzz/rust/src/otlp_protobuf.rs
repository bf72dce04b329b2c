#![no_main]

mod otlp;

use proveout_core::spans::Format;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| otlp::check(payload, Format::Protobuf));
