//! C has one handle for both forms of a limiter.

#[repr(u8)] // A plain tag is quicker to test than one packed into the value.
pub enum Either<A, L> {
    Atomic(A),
    Local(L),
}

/// Evaluates `$body` with `$value` bound to whichever form is there. With `same`, the result is
/// wrapped in that form.
macro_rules! either {
    ($form:expr, $value:ident => same $body:expr) => {
        match $form {
            $crate::form::Either::Atomic($value) => $crate::form::Either::Atomic($body),
            $crate::form::Either::Local($value) => $crate::form::Either::Local($body),
        }
    };
    ($form:expr, $value:ident => $body:expr) => {
        match $form {
            $crate::form::Either::Atomic($value) => $body,
            $crate::form::Either::Local($value) => $body,
        }
    };
}
pub(crate) use either;
