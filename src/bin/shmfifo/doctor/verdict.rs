//! What a check found, and what to do about it.

pub struct Verdict {
    pub fact: String,
    pub cure: Option<String>,
}

impl Verdict {
    pub fn new(fact: impl Into<String>, cure: Option<&str>) -> Self {
        Self { fact: fact.into(), cure: cure.map(Into::into) }
    }
}
