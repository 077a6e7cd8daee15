//! The whole chain is tested in the root's tests/live, for which this has Cargo build the program.

use std::process::Command;

#[test]
fn it_names_the_setting_that_it_lacks() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_catalog")).env_remove("DATABASE_URL").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("set DATABASE_URL"));
}
