/// A server's reply to `INFO`.
pub(super) struct Info(pub String);

impl Info {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}
