use crate::IdBuilder;

/// What identifies a row: text, an integer, or a tuple of those for a composite key. Its text is the
/// id that the consumer gives the same row.
///
/// ```
/// use ifnewer_store::Id;
///
/// #[derive(Clone)]
/// struct OrderId(i64);
///
/// impl Id for OrderId {
///     fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T {
///         self.0.with_text(then)
///     }
/// }
///
/// assert_eq!(("a:b".to_owned(), OrderId(7)).with_text(str::to_owned), "a%3Ab:7");
/// ```
pub trait Id: Send + Sync + 'static {
    /// Calls `then` with the text, which thus need not be allocated.
    fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T;

    /// The number whose decimal form is the text, if that is at hand. It makes a local hit faster.
    fn as_integer(&self) -> Option<i64> {
        None
    }
}

impl Id for str {
    #[inline]
    fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T {
        then(self)
    }
}

impl Id for String {
    #[inline]
    fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T {
        then(self)
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Id for $integer {
            #[inline]
            fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T {
                then(itoa::Buffer::new().format(*self))
            }

            #[inline]
            fn as_integer(&self) -> Option<i64> {
                (*self).try_into().ok()
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! tuple {
    ($($part:ident $at:tt)*) => {
        impl<$($part: Id),*> Id for ($($part),*) {
            fn with_text<T>(&self, then: impl FnOnce(&str) -> T) -> T {
                let mut id = IdBuilder::default();
                $(self.$at.with_text(|part| _ = id.push(part));)*
                then(id.as_str())
            }
        }
    };
}
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
