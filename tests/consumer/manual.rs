//! The manual's settings, commands and links. Its Rust is run as documentation tests, and the
//! tutorial by the live tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::Product;
use crate::support::Process;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "examples/README.md"].map(|page| root.join(page)));
    let pages = paths.filter(|path| path.extension().unwrap() == "md");
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[test]
fn every_sample_of_settings_is_valid() {
    let (product, mut count) = (Product::with(""), 0);
    let pem = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    product.write("ca.pem", pem.cert.pem());
    product.write("client.pem", pem.cert.pem());
    product.write("client.key", pem.signing_key.serialize_pem());
    for name in ["redis", "kafka", "oidc"] {
        product.write(name, "secret");
    }
    for (path, page) in pages().iter().filter(|(path, _)| !path.ends_with("library.md")) {
        for sample in blocks(page, "toml\n") {
            let mut command = Command::new(env!("CARGO_BIN_EXE_ifnewer"));
            // What a sample leaves out comes from the environment.
            let name = sample.split("[projections.").nth(1).unwrap_or("order]");
            let projection = format!("PROJECTIONS__{}", name.split(['.', ']']).next().unwrap());
            for (table, setting, value) in [
                ("KAFKA", "brokers", "localhost:9092"),
                ("KAFKA", "group", "shop"),
                ("REDIS", "url", "redis://localhost"),
                (&projection, "topics", "shop.public.orders"),
                (&projection, "connector", "debezium"),
                (&projection, "namespace", "shop"),
            ] {
                let is_set = sample.contains(&format!("\n{setting} = "))
                    && (table != "REDIS" || sample.contains("[redis]"));
                if !is_set {
                    command.env(format!("IFNEWER_{table}__{setting}").to_uppercase(), value);
                }
            }
            // The manual's own connector is not in this binary.
            let sample = sample.replace("connector = \"shop\"", "connector = \"events\"");
            let file = product.write("sample.toml", sample.replace("/run/secrets/", ""));
            println!("{}", path.display());
            Process::spawn(command.args(["check", "--offline", "-c"]).arg(file), "").finish();
            count += 1;
        }
    }
    assert!(count > 10, "{count}");
    let (_, library) = pages().into_iter().find(|(path, _)| path.ends_with("library.md")).unwrap();
    let sample = blocks(&library, "toml\n").last().unwrap();
    let sample = config::File::from_str(sample, config::FileFormat::Toml);
    let sample = config::Config::builder().add_source(sample).build().unwrap();
    sample.try_deserialize::<ifnewer::store::Settings>().unwrap();
}

#[test]
fn every_command_and_option_that_is_named_exists() {
    let mut count = 0;
    for (path, page) in pages() {
        for (at, _) in page.match_indices("ifnewer ") {
            let (before, rest) = page.split_at(at);
            if !["`", "$ ", "```sh\n", "-- "].iter().any(|lead| before.ends_with(lead)) {
                continue;
            }
            let words = rest.split(['`', '\n']).next().unwrap().split([' ', '[', ']']).skip(1);
            let name = words.clone().next().unwrap();
            let mut command = Command::new(env!("CARGO_BIN_EXE_ifnewer"));
            let help = Process::spawn(command.args([name, "--help"]), "").finish();
            for option in words.filter(|word| word.starts_with('-')) {
                assert!(help.contains(option), "{}: {name} has no {option}", path.display());
            }
            count += 1;
        }
    }
    assert!(count > 20, "{count}");
}

#[test]
fn every_link_within_the_repository_leads_somewhere() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = std::fs::read_to_string(target).unwrap_or_default().to_lowercase();
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(|line| {
                line.trim_start_matches(['#', ' ']).replace(' ', "-").replace(['\'', ',', '`'], "")
            });
            let is_there =
                !text.is_empty() && (anchor.is_empty() || headings.any(|it| it == anchor));
            assert!(is_there, "{}: {link}", path.display());
        }
    }
}
