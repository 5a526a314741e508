//! The typed front of a plan's execution.

/// Gives a public plan type, which has a field `plan`, its `execute` and `execute_with`. `inputs` and
/// `outputs` put the parameters in the order in which the plan's arguments were declared. Each is a
/// view or an optional one.
macro_rules! execute {
    (
        $(#[$doc:meta])*
        $type:ty: fn($($parameter:tt: $kind:ty),* $(,)?)
        inputs [$($input:expr),*] outputs [$($output:expr),*]
    ) => {
        impl $type {
            $(#[$doc])*
            pub fn execute(&self, $($parameter: $kind),*) -> $crate::Result<()> {
                let extras = $crate::primitive::Extras::new();
                self.plan.execute(&[$($input.into()),*], &mut [$($output.into()),*], extras)
            }

            /// Like [`execute`](Self::execute), with the caller's scratch, or with operands if the plan
            /// has any.
            pub fn execute_with(
                &self,
                $($parameter: $kind,)*
                extras: $crate::primitive::Extras<'_>,
            ) -> $crate::Result<()> {
                self.plan.execute(&[$($input.into()),*], &mut [$($output.into()),*], extras)
            }
        }
    };
}
pub(crate) use execute;
