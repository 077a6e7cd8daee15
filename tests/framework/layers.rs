//! Imports point one way in every crate, and one file changes rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// For each top-level module of a crate, the other ones that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return read_dir(path)
            .unwrap()
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect();
    }
    Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()))
}

fn code_of(file: &Path) -> String {
    Regex::new("//.*").unwrap().replace_all(&read_to_string(file).unwrap(), "").into_owned()
}

/// The first segment of each path in `a::b` or `{a::b, c}`.
fn first_segments(paths: &str) -> Vec<String> {
    let inner_groups = Regex::new(r"::\{[^{}]*\}").unwrap();
    let paths = inner_groups.replace_all(paths, "");
    let segments = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
    segments.captures_iter(&paths).map(|found| found[1].to_owned()).collect()
}

fn imports(source: &Path) -> Imports {
    let root = code_of(&source.join("lib.rs"));
    // The module that a name at the crate's root comes from.
    let mut homes = BTreeMap::new();
    for found in Regex::new(r"use (?:self::|crate::)?(\w+)::([^;]+);").unwrap().captures_iter(&root)
    {
        for name in Regex::new(r"\w+").unwrap().find_iter(&found[2]) {
            homes.insert(name.as_str().to_owned(), found[1].to_owned());
        }
    }
    let modules = Regex::new(r"mod (\w+);").unwrap();
    let modules: Vec<_> = modules.captures_iter(&root).map(|found| found[1].to_owned()).collect();
    homes.extend(modules.iter().map(|module| (module.clone(), module.clone())));

    let paths = Regex::new(r"\bcrate::(\{[^;]*\}|\w+)").unwrap();
    let mut imports = Imports::new();
    for module in &modules {
        let mut files = rust_files(&source.join(module));
        files.extend(Some(source.join(format!("{module}.rs"))).filter(|file| file.exists()));
        let code: String = files.iter().map(|file| code_of(file)).collect();
        let names = paths.captures_iter(&code).flat_map(|found| first_segments(&found[1]));
        let others = names.filter_map(|name| homes.get(&name).cloned());
        let others = others.filter(|other| other != module && modules.contains(other));
        imports.insert(module.clone(), others.collect());
    }
    imports
}

/// The modules that are in a cycle, or that import one.
fn cyclic(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, others| !others.is_disjoint(&left));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_modules_that_import_each_other() {
    for source in ["src", "core/src", "connectors/src", "store/src"] {
        let imports = imports(Path::new(source));
        assert!(imports.values().any(|others| !others.is_empty()), "{source} was not understood");
        assert_eq!(cyclic(imports), Imports::new(), "{source}");
    }
}

#[test]
fn an_import_from_a_higher_layer_is_found() {
    let mut imports = imports(Path::new("src"));
    imports.get_mut("view").unwrap().insert("consumer".into());
    assert!(cyclic(imports).contains_key("view"));
}

#[test]
fn only_the_row_writer_changes_rows() {
    let change = Regex::new(r"store\s*\.(write|write_records|evict|purge|discard)\(").unwrap();
    let mut files = rust_files(Path::new("src"));
    files.retain(|file| !file.starts_with("src/simulation") && change.is_match(&code_of(file)));
    files.sort();
    let expected = [
        "src/pipeline/write/row_writer.rs",
        // It writes bookkeeping keys.
        "src/view/metadata/mod.rs",
    ];
    assert_eq!(files, expected.map(PathBuf::from));
}
