//! The commands of `examples/README.md`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::Product;
use crate::support::{Process, service};

#[test]
fn every_example_does_what_it_says() {
    let (product, binary) = (Product::with(""), Path::new(env!("CARGO_BIN_EXE_ifnewer")));
    let readme = include_str!("../../examples/README.md");
    let outputs = readme.split("```").nth(1).unwrap().lines().skip(1).map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        let (program, arguments) = match &words[..] {
            ["cargo", "run", "--", rest @ ..] => (binary.into(), rest),
            ["cargo", "run", "--example", name, "--", rest @ ..] => {
                (binary.with_file_name("examples").join(name), rest)
            }
            ["python3", rest @ ..] => (service("EXAMPLE_PYTHON").into(), rest),
            _ => panic!("{line}"),
        };
        let mut command = Command::new::<std::path::PathBuf>(program);
        command
            .args(arguments)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("IFNEWER_REDIS__URL", product.redis.url());
        Process::spawn(&mut command, "").finish()
    });
    let read: Value = serde_json::from_str(&outputs.collect::<Vec<_>>()[1]).unwrap();

    let order = json!({ "id": 1, "email": "***", "status": "paid", "total": "19.99", "placed": "2026-01-01T00:01:00" });
    assert_eq!(read, json!({ "1": order, "2": null, "3": null }));
    let pump = json!({ "device": "pump-1", "boot": 2, "seq": 1, "battery": 100 });
    assert_eq!(json!(product.rows_at("fleet:device:v1:")), json!({ "pump-1": pump }));
    assert_eq!(
        json!(product.rows_at("bank:account:v1:")),
        json!({ "A-1": { "owner": "Example Ltd", "cents": 7500 } })
    );
}
