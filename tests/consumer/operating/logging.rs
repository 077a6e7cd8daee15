use serde_json::{Value, json};

use super::{Served, fresh_table, garbage, last_json};
use crate::rig::{Line, Product, Topic, assert_mentions};
use crate::support::Process;

#[test]
fn a_healthy_run_is_quiet_and_json_logs_are_json_to_the_end() {
    let (topic, mut table) = (Topic::new(2), fresh_table(2));
    let mut product = Product::on(&topic.name, "[log]\nformat = 'json'");
    let mut served = Served::start(&mut product);
    served.await_partitions("live", 2);
    let at_start = served.process.output();
    for round in 0..3 {
        topic.send(&table.put_all(0..200).delete(round).news());
        topic.await_committed(&product.item_group());
    }
    assert_eq!(served.process.output(), at_start);
    served.process.signal("TERM");
    let lines: Vec<Value> = served.process.finish().lines().map(last_json).collect();
    assert!(lines.iter().all(|line| line["level"] == "INFO" && line["timestamp"].is_string()));
    let joined = lines.iter().find(|line| line["message"] == "consuming 2 partitions").unwrap();
    assert_eq!(joined["span"]["projection"], "item");

    topic.send(&[garbage(0)]);
    let lines: Vec<Value> = product.until_end().fail().lines().map(last_json).collect();
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
    assert_mentions(&lines.last().unwrap().to_string(), &["1 of the partitions stopped"]);
}

#[test]
fn repeated_warnings_are_summarised() {
    let topic = Topic::new(1);
    let mut product = Product::on(&topic.name, "on_error = 'skip'");
    let mut served = Served::start(&mut product);
    for sent in 1..=15 {
        topic.send(&[garbage(0), garbage(0)]);
        served.await_sum("records_total", &[("outcome", "bad")], |bad| bad == f64::from(2 * sent));
    }
    served.process.signal("TERM");
    let output = served.process.finish();
    let warnings: Vec<_> = output.lines().filter(|line| line.contains("is bad")).collect();
    assert_eq!(warnings.len(), 21, "{output}");
    assert_mentions(warnings[20], &["10 more warnings like this one", "offset 29 is bad"]);
}

#[test]
fn no_output_holds_a_row_or_a_secret_even_at_the_finest_level() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    table.put_with(1, json!({ "email": "private-1", "born": "private-2" }));
    table.put_with(2, json!({ "email": "private-3", "born": 1 }));
    let broken = [r#"{"after":{"email":"private-4"#, r#""private-5""#, "private-6"];
    let broken = broken.map(|payload| Line::new(r#"{"id":"private-7"}"#, payload));
    topic.send(&[table.news(), broken.into()].concat());
    let settings =
        "on_error = 'dead-letter'\ntypes.born = 'Date'\n[http]\nadmin_token = 'private-8'";
    let mut product = Product::on(&topic.name, settings);
    let url = product.redis.url().replace("//", "//user:private-9@");
    product.redis.run::<()>(&["ACL", "SETUSER", "user", "on", ">private-9", "~*", "&*", "+@all"]);
    product.set("REDIS__URL", url).environment.push(("RUST_LOG".into(), "trace".into()));

    let mut served = Served::start(&mut product);
    topic.await_committed(&product.item_group());
    assert_mentions(&served.request("GET", "/keys/item/2", Some("private-8")).1, &["private-3"]);
    assert_eq!(served.request("GET", "/keys/item/2", Some("private-0")).0, 401);
    let (check, status) = (product.start(&["check"]), product.start(&["status"]));
    let mut outputs = vec![check.finish(), status.fail()];
    product.redis.stop();
    served.process.await_output("Redis at");
    outputs.extend([served.get("/metrics").1, served.get("/readyz").1]);
    served.process.kill();
    outputs.push(served.process.output());
    assert_mentions(&outputs[4], &["offset 0 is bad", "offset 2 is bad"]);
    for output in outputs {
        assert!(!output.contains("private"), "{output}");
    }
}

#[test]
fn completions_need_no_configuration_and_know_the_commands() {
    let product = Product::with("");
    let print = |shell| product.start_with("missing.toml".into(), &["completions", shell]).finish();
    for shell in ["zsh", "fish"] {
        assert_mentions(&print(shell), &["dead-letters", "offline"]);
    }
    let script = print("bash")
        + "\nCOMP_WORDS=(ifnewer status --w) COMP_CWORD=2; _ifnewer ifnewer --w status; echo $COMPREPLY";
    let completed = Process::spawn(&mut std::process::Command::new("bash"), &script);
    assert_eq!(completed.finish(), "--watch\n");
}

const ESCAPES: &str = "a\u{1b}[2J\u{9b}2J\u{7f}\u{e}\r\nforged";

/// Its output must show [`ESCAPES`], but not as it is.
#[track_caller]
fn assert_printable(mut process: Process) -> String {
    process.await_end();
    let output = process.output();
    let has_control = output.contains(|it: char| it.is_control() && it != '\n');
    assert!(output.contains("forged") && !has_control, "{output:?}");
    assert!(!output.contains("\nforged"), "{output:?}");
    output
}

#[test]
fn no_report_holds_a_control_character_from_a_key_a_value_or_a_cause() {
    let (topic, letters) = (Topic::new(1), Topic::new(1));
    let product = Product::with(&format!(
        "[projections.item]\ntopics = '{}'\nconnector = 'events'\nnamespace = 'shop'\n\
         on_error = 'dead-letter'\ndead_letter_topic = '{}'",
        topic.name, letters.name
    ));
    let value = format!("{{\r\n\t\"text\": {}}}", json!(ESCAPES));
    topic.send(&[Line::new(ESCAPES, value), Line::new("bad", "{")]);
    product.until_end().finish();
    let mut letter = letters.read().remove(0);
    letter.key = Some("another".into());
    letter.headers.extend(["__connect.errors.exception.message".into(), ESCAPES.into()]);
    letters.send(&[letter]);

    let commands: [&[&str]; 8] = [
        &["preview", "item"],
        &["preview", "item", "--json"],
        &["get", "item", ESCAPES, "--json"],
        &["dead-letters", "list", "item", "--json"],
        &["get", "item", ESCAPES],
        &["keys"],
        &["keys", "--json"],
        &["dead-letters", "list", "item"],
    ];
    for command in commands {
        assert_printable(product.start(command));
    }
    topic.send(&[Line::new(ESCAPES, "{")]);
    assert_printable(product.start(&[
        "skip",
        "item",
        "--partition",
        "0",
        "--offset",
        "2",
        "--yes",
    ]));
}

#[test]
fn no_log_line_or_error_holds_a_control_character_from_a_record() {
    let mut product = Product::on("^(?s)a.*", "entity = 'item'\non_error = 'skip'");
    let from_file = |product: &Product, topic: String| {
        product.write("records", json!(Line { topic, ..garbage(0) }).to_string());
        product.start(&["run", "--from-file", "records"])
    };
    assert_mentions(&assert_printable(from_file(&product, ESCAPES.into())), &["WARN"]);
    assert_mentions(&assert_printable(from_file(&product, format!("b{ESCAPES}"))), &["error: "]);

    product.set("LOG__FORMAT", "json");
    let log = assert_printable(from_file(&product, ESCAPES.into()));
    let warning = last_json(log.lines().find(|line| line.contains("forged")).unwrap());
    assert_mentions(warning["message"].as_str().unwrap(), &[ESCAPES]);
}
