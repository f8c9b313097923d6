//! Places in a picture.

#[derive(Clone, Copy)]
pub struct Point(pub f64, pub f64);

impl Point {
    pub fn distance(self, other: Self) -> f64 {
        (other.0 - self.0).hypot(other.1 - self.1)
    }

    pub fn toward(self, other: Self, length: f64) -> Self {
        self.between(other, length / self.distance(other))
    }

    pub fn between(self, other: Self, share: f64) -> Self {
        Self(self.0 + (other.0 - self.0) * share, self.1 + (other.1 - self.1) * share)
    }

    pub fn step(self, angle: f64, length: f64) -> Self {
        Self(self.0 + length * angle.cos(), self.1 + length * angle.sin())
    }
}

impl std::fmt::Display for Point {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0},{:.0}", self.0, self.1)
    }
}
