/// A server's reply to `INFO`.
pub(crate) struct Info(pub String);

impl Info {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}
