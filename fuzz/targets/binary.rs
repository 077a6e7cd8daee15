//! Framings, Avro and Protobuf.
#![no_main]

use std::cell::RefCell;

use ifnewer_connectors::{Reader, Record, Registry, RegistrySettings, Side};
use ifnewer_fuzz::assert_json;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

thread_local! {
    static READERS: RefCell<[Reader; 3]> = {
        let folder = Some(format!("{HERE}/../connectors/tests/debezium/fixtures/avro").into());
        let registry = Registry::new(&RegistrySettings { folder, ..Default::default() }).unwrap();
        let fixed = |name| Reader::with_schema(Side::Value, &format!("{HERE}/schemas/{name}"));
        let (avro, protobuf) = (fixed("tree.avsc").unwrap(), fixed("tree.proto").unwrap());
        [Reader::new(Side::Value, registry), avro, protobuf].into()
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, rest @ ..] = input else { return };
    let (id, value) = rest.split_at(usize::from(choice >> 3).min(rest.len()));
    let name = ["", "__value_schema_id", "apicurio.value.globalId", "apicurio.value.encoding"];
    let headers = vec![(name[usize::from(choice % 4)], Some(id))];
    let record = Record { value: Some(value), headers: &headers, ..Record::new(0, None, None) };
    READERS.with_borrow_mut(|readers| {
        for reader in readers {
            // What passes through as text is not checked yet.
            if let Ok(Some(document)) = reader.read(&record)
                && !value.as_ptr_range().contains(&document.text.as_ptr())
                && !document.text.is_empty()
            {
                assert_json(document.text);
                let mut readable = String::new();
                if document.schema.convert(document.text, &mut readable).is_ok() {
                    assert_json(&readable);
                }
            }
        }
    });
});
