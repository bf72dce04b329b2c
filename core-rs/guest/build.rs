//! Generates the guest's message types, with no need for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for name in ["guest", "model"] {
        println!("cargo::rerun-if-changed=../../proto/proveout/v1/{name}.proto");
    }
    let files = protox::compile(["proveout/v1/guest.proto"], ["../../proto"])?;
    prost_build::Config::new().compile_fds(files)?;
    Ok(())
}
