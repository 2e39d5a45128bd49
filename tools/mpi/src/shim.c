/* Tells the Rust code what only the macros of mpi.h can: the kind of MPI, its constants, and the layout of datatypes. */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

/* The build script looks for these. */
#ifdef OPEN_MPI
enum { goalc_has_open_mpi };
#endif
#if MPI_VERSION >= 4
enum { goalc_has_large_counts };
#endif

void *const goalc_in_place = MPI_IN_PLACE;
const MPI_Datatype goalc_packed = MPI_PACKED;

/* These two are repeated in buffer.rs. */
enum kind { OTHER, SIGNED, UNSIGNED, REAL, COMPLEX, BYTE };
struct layout {
    int64_t size, extent, true_lower_bound;
    uint8_t kind;
    bool is_dense;
};

/* The common ones come first. The size of a Fortran type is not known here. */
#define C_TYPES(X)                                                                                                  \
    X(MPI_DOUBLE, REAL, double) X(MPI_INT, SIGNED, int) X(MPI_BYTE, BYTE, char) X(MPI_FLOAT, REAL, float)           \
    X(MPI_CHAR, OTHER, char) X(MPI_LONG, SIGNED, long) X(MPI_LONG_LONG, SIGNED, long long)                          \
    X(MPI_UNSIGNED, UNSIGNED, unsigned) X(MPI_UNSIGNED_LONG, UNSIGNED, long)                                        \
    X(MPI_UNSIGNED_LONG_LONG, UNSIGNED, long long) X(MPI_UNSIGNED_CHAR, UNSIGNED, char)                             \
    X(MPI_INT32_T, SIGNED, int32_t) X(MPI_INT64_T, SIGNED, int64_t) X(MPI_UINT8_T, UNSIGNED, uint8_t)               \
    X(MPI_UINT32_T, UNSIGNED, uint32_t) X(MPI_UINT64_T, UNSIGNED, uint64_t)                                         \
    X(MPI_C_FLOAT_COMPLEX, COMPLEX, float[2]) X(MPI_C_DOUBLE_COMPLEX, COMPLEX, double[2])                           \
    X(MPI_CXX_FLOAT_COMPLEX, COMPLEX, float[2]) X(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, double[2])

static enum kind fortran_kind(MPI_Datatype type) {
    if (type == MPI_DOUBLE_PRECISION || type == MPI_REAL) return REAL;
    if (type == MPI_COMPLEX || type == MPI_DOUBLE_COMPLEX) return COMPLEX;
#if !defined(OPEN_MPI) || OMPI_HAVE_FORTRAN_INTEGER8
    if (type == MPI_REAL4 || type == MPI_REAL8) return REAL;
    if (type == MPI_COMPLEX8 || type == MPI_COMPLEX16) return COMPLEX;
    if (type == MPI_INTEGER4 || type == MPI_INTEGER8) return SIGNED;
#endif
    return type == MPI_INTEGER ? SIGNED : OTHER;
}

static int combiner(MPI_Datatype type) {
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count integers, addresses, large, types;
    PMPI_Type_get_envelope_c(type, &integers, &addresses, &large, &types, &combiner);
    /* The calls below cannot look into a type that was made with large counts. */
    if (large > 0) return MPI_COMBINER_STRUCT;
#else
    int integers, addresses, types;
    PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
    return combiner;
}

/* Levels of derived types that are looked into. A deeper type is packed, which is right for any. */
enum { MAX_TYPE_DEPTH = 8 };

/* Whether a type without gaps is sure to list its bytes in the order of their addresses. */
static bool is_in_order(MPI_Datatype type, int depth) {
    int made_by = combiner(type), count;
    if (made_by == MPI_COMBINER_NAMED) return true;
    if ((made_by != MPI_COMBINER_DUP && made_by != MPI_COMBINER_CONTIGUOUS) || depth == MAX_TYPE_DEPTH) return false;
    MPI_Aint none;
    MPI_Datatype inner;
    PMPI_Type_get_contents(type, made_by == MPI_COMBINER_CONTIGUOUS, 0, 1, &count, &none, &inner);
    bool result = is_in_order(inner, depth + 1);
    if (combiner(inner) != MPI_COMBINER_NAMED) PMPI_Type_free(&inner);
    return result;
}

/* The size is negative if there is no such type. */
void goalc_describe(MPI_Datatype type, struct layout *layout) {
    if (type == MPI_DATATYPE_NULL || !type) {
        *layout = (struct layout){.size = -1};
        return;
    }
#define MATCH(handle, kind, c_type)                                               \
    if (type == handle) {                                                         \
        *layout = (struct layout){sizeof(c_type), sizeof(c_type), 0, kind, true}; \
        return;                                                                   \
    }
    C_TYPES(MATCH)
    MPI_Count size, lower, extent, true_lower, true_extent;
    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    PMPI_Type_get_true_extent_x(type, &true_lower, &true_extent);
    *layout = (struct layout){size, extent, true_lower, fortran_kind(type), size == extent && is_in_order(type, 0)};
}

/* For an operation that goalc does not have built in. */
bool goalc_is_user_op(MPI_Op op) {
    return op && op != MPI_OP_NULL && op != MPI_LAND && op != MPI_LOR && op != MPI_LXOR && op != MPI_MAXLOC &&
           op != MPI_MINLOC && op != MPI_REPLACE && op != MPI_NO_OP;
}
