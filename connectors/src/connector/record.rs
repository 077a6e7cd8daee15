use ifnewer_core::{ChangeVersion, Log};

/// A Kafka record that borrows its bytes.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// The topic's identity and the partition.
    pub log: Log,
    /// The offset in that partition.
    pub offset: u64,
    /// The Kafka timestamp in milliseconds since the epoch, or a negative number if there is none.
    pub timestamp_ms: i64,
    /// The key's bytes.
    pub key: Option<&'a [u8]>,
    /// The value's bytes.
    pub value: Option<&'a [u8]>,
    /// The headers, which are parsed only when asked for.
    pub headers: &'a dyn Headers,
}

impl<'a> Record<'a> {
    /// Creates a record for unit tests. It is in partition 0 of the topic `test`, and has no
    /// headers and no timestamp.
    pub fn new(offset: u64, key: Option<&'a str>, value: Option<&'a str>) -> Self {
        let (key, value) = (key.map(str::as_bytes), value.map(str::as_bytes));
        let log = Log::new(b"test", 0);
        Self { topic: "test", log, offset, timestamp_ms: -1, key, value, headers: &() }
    }

    /// The record's place in its log, as a version.
    pub fn place(&self) -> ChangeVersion {
        ChangeVersion::new(self.log, self.offset, self.timestamp_ms)
    }

    /// Every header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let headers = self.headers;
        (0..).map_while(move |index| headers.get(index))
    }

    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1
    }
}

/// A record's headers.
pub trait Headers {
    /// The name and value of the header at `index`.
    fn get(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)>;
}

impl Headers for () {
    fn get(&self, _: usize) -> Option<(&[u8], Option<&[u8]>)> {
        None
    }
}

impl<Name: AsRef<[u8]>, Value: AsRef<[u8]>> Headers for Vec<(Name, Option<Value>)> {
    fn get(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        let (name, value) = self.as_slice().get(index)?;
        Some((name.as_ref(), value.as_ref().map(AsRef::as_ref)))
    }
}
