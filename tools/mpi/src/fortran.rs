//! Open MPI's Fortran bindings of the collectives. They call the `PMPI_` names themselves, so `entry` replaces them too.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

/// Fortran marks `MPI_IN_PLACE` and `MPI_BOTTOM` by the addresses of two common blocks.
pub fn buffer(address: *mut c_void) -> *mut c_void {
    fn find(names: [&CStr; 4]) -> [usize; 4] {
        // SAFETY: the names end in NUL.
        names.map(|name| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr())
    }
    static MARKS: LazyLock<[[usize; 4]; 2]> = LazyLock::new(|| {
        [
            find([
                c"mpi_fortran_in_place_",
                c"mpi_fortran_in_place",
                c"mpi_fortran_in_place__",
                c"MPI_FORTRAN_IN_PLACE",
            ]),
            find([c"mpi_fortran_bottom_", c"mpi_fortran_bottom", c"mpi_fortran_bottom__", c"MPI_FORTRAN_BOTTOM"]),
        ]
    });
    match MARKS.iter().position(|marks| !address.is_null() && marks.contains(&address.addr())) {
        Some(0) => crate::buffer::in_place().cast_mut(),
        Some(_) => std::ptr::null_mut(),
        None => address,
    }
}

/// An argument as `arguments` and `offer` take it. Fortran passes everything by address, and handles as integers.
macro_rules! from_fortran {
    (Source, $address:ident) => {
        $crate::fortran::buffer($address.cast())
    };
    (Target, $address:ident) => {
        $crate::fortran::buffer($address.cast())
    };
    (Count, $address:ident) => {
        i64::from(*$address)
    };
    (Counts, $address:ident) => {
        List::new($address)
    };
    (Places, $address:ident) => {
        List::new($address)
    };
    (Addresses, $address:ident) => {
        List::new($address.cast::<ffi::MPI_Aint>())
    };
    (Type, $address:ident) => {
        ffi::RSMPI_Type_f2c(*$address)
    };
    (Types, $address:ident) => {
        TypeList::Fortran($address)
    };
    (Op, $address:ident) => {
        ffi::RSMPI_Op_f2c(*$address)
    };
    (Root, $address:ident) => {
        *$address
    };
    (Info, $address:ident) => {
        ffi::RSMPI_Info_f2c(*$address)
    };
    (Request, $address:ident, $made:ident) => {
        &raw mut $made
    };
    ($other:ident, $address:ident, $made:ident) => {
        from_fortran!($other, $address)
    };
}

/// Exports the subroutines of a C function, under each name that a compiler may give them. A call that is passed on goes
/// to the library's subroutine of the same name.
macro_rules! fortran_functions {
    ($name:ident, $form:ident, $read:ident $arguments:tt, $last:tt) => {
        paste! {
            fortran_functions!([<$name:lower>] => $name, $form, $read $arguments, $last);
            fortran_functions!([<$name:lower _>] => $name, $form, $read $arguments, $last);
            fortran_functions!([<$name:lower __>] => $name, $form, $read $arguments, $last);
            fortran_functions!([<$name:lower _f08_>] => $name, $form, $read $arguments, $last);
            fortran_functions!([<$name:upper>] => $name, $form, $read $arguments, $last);
        }
    };
    ($symbol:ident => $name:ident, $form:ident, $read:ident($($argument:ident: $kind:ident),*), ($($last:ident: $last_kind:ident),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($argument: *mut c_int,)* comm: *const c_int, $($last: *mut c_int,)* error: *mut c_int) {
            // SAFETY: the arguments are the program's, to the MPI subroutine of this name. A request comes last.
            unsafe {
                #[allow(unused_mut, reason = "a blocking call makes no request")]
                let mut made = ffi::RSMPI_REQUEST_NULL;
                let (handle, last): (_, &[*mut c_int]) = (ffi::RSMPI_Comm_f2c(*comm), &[$($last),*]);
                let (inside, read) = (record::enter(), |caller: Caller| caller.$read($(from_fortran!($kind, $argument)),*));
                let mut status = SUCCESS;
                match offer::$form(&$name::TALLY, handle, $(from_fortran!($last_kind, $last, made),)* read) {
                    Some(taken) => {
                        status = taken;
                        last.last().iter().for_each(|&&request| *request = ffi::RSMPI_Request_c2f(made));
                    }
                    None => $crate::native::while_passing_on(|| call_mpi!($symbol($($argument,)* comm, $($last,)* &raw mut status))),
                }
                if let (Some(inside), SUCCESS) = (inside, status) {
                    let request = last.last().map(|&request| ffi::RSMPI_Request_f2c(*request));
                    inside.collective(handle, record::Form::$form, request, read);
                }
                if let Some(error) = error.as_mut() {
                    *error = status;
                }
            }
        }
    };
}

pub(crate) use {fortran_functions, from_fortran};
