/* Tells the Rust code what only the macros of mpi.h can: the kind of MPI, its constants, and what its handles stand for. */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* The build script looks for these. */
#ifdef OPEN_MPI
enum { goalc_has_open_mpi };
#endif
#if MPI_VERSION >= 4
enum { goalc_has_large_counts };
#endif
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
enum { goalc_has_persistent_extension };
#endif

void *const goalc_in_place = MPI_IN_PLACE;
const MPI_Datatype goalc_packed = MPI_PACKED;

/* These two are repeated in buffer/mod.rs. */
enum kind { OTHER, SIGNED, UNSIGNED, REAL, COMPLEX, BYTE, LOGICAL, PAIR };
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
    X(MPI_CXX_FLOAT_COMPLEX, COMPLEX, float[2]) X(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, double[2])                   \
    X(MPI_SHORT, SIGNED, short) X(MPI_UNSIGNED_SHORT, UNSIGNED, short) X(MPI_SIGNED_CHAR, SIGNED, char)             \
    X(MPI_INT8_T, SIGNED, int8_t) X(MPI_INT16_T, SIGNED, int16_t) X(MPI_UINT16_T, UNSIGNED, uint16_t)               \
    X(MPI_C_BOOL, LOGICAL, bool) X(MPI_CXX_BOOL, LOGICAL, bool)

static enum kind other_kind(MPI_Datatype type) {
    if (type == MPI_DOUBLE_INT || type == MPI_FLOAT_INT || type == MPI_2INT || type == MPI_LONG_INT) return PAIR;
    if (type == MPI_2INTEGER || type == MPI_2REAL || type == MPI_2DOUBLE_PRECISION) return PAIR;
    if (type == MPI_LOGICAL) return LOGICAL;
    if (type == MPI_DOUBLE_PRECISION || type == MPI_REAL) return REAL;
    if (type == MPI_COMPLEX || type == MPI_DOUBLE_COMPLEX) return COMPLEX;
#if !defined(OPEN_MPI) || OMPI_HAVE_FORTRAN_INTEGER8
    if (type == MPI_REAL4 || type == MPI_REAL8) return REAL;
    if (type == MPI_COMPLEX8 || type == MPI_COMPLEX16) return COMPLEX;
    if (type == MPI_INTEGER1 || type == MPI_INTEGER2 || type == MPI_INTEGER4 || type == MPI_INTEGER8) return SIGNED;
#endif
    return type == MPI_INTEGER ? SIGNED : OTHER;
}

/* How a type was made, and from how many integers and addresses. */
struct envelope {
    int combiner, integers, addresses;
};

static struct envelope envelope_of(MPI_Datatype type) {
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count integers, addresses, large, types;
    PMPI_Type_get_envelope_c(type, &integers, &addresses, &large, &types, &combiner);
    /* The calls below cannot look into a type that was made with large counts. */
    if (large > 0) combiner = MPI_COMBINER_STRUCT;
#else
    int integers, addresses, types;
    PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
    return (struct envelope){combiner, (int)integers, (int)addresses};
}

static int combiner(MPI_Datatype type) { return envelope_of(type).combiner; }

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

/* It is repeated in strides.rs. */
enum { MAX_AXES = 16 };
struct strides {
    int64_t start, axes, counts[MAX_AXES], strides[MAX_AXES];
};

static bool add_axis(struct strides *found, int64_t count, int64_t stride) {
    if (count == 1) return true;
    if (found->axes == MAX_AXES) return false;
    found->counts[found->axes] = count;
    found->strides[found->axes++] = stride;
    return true;
}

/* The integers are those of MPI_Type_create_subarray. */
static bool add_subarray(struct strides *found, const int *integers, int64_t element_extent) {
    int order = integers[0];
    const int *sizes = integers + 1, *counts = sizes + order, *starts = counts + order;
    bool is_row_major = starts[order] == MPI_ORDER_C;
    for (int outer = 0; outer < order; outer++) {
        int axis = is_row_major ? outer : order - 1 - outer;
        int64_t stride = element_extent;
        for (int inner = outer + 1; inner < order; inner++) stride *= sizes[is_row_major ? inner : order - 1 - inner];
        found->start += starts[axis] * stride;
        if (!add_axis(found, counts[axis], stride)) return false;
    }
    return true;
}

/* Adds the axes of a type's bytes, the outermost first, and says whether counts and strides can express it. */
bool goalc_add_strides(MPI_Datatype type, struct strides *found, int depth) {
    struct envelope made = envelope_of(type);
    MPI_Count size, lower, extent;
    switch (made.combiner) {
    case MPI_COMBINER_NAMED:
        PMPI_Type_size_x(type, &size);
        PMPI_Type_get_true_extent_x(type, &lower, &extent);
        return size == extent && add_axis(found, size, 1);
    case MPI_COMBINER_DUP: case MPI_COMBINER_RESIZED: case MPI_COMBINER_CONTIGUOUS:
    case MPI_COMBINER_VECTOR: case MPI_COMBINER_HVECTOR: case MPI_COMBINER_SUBARRAY: break;
    default: return false;
    }
    int integers[3 * MAX_AXES + 2];
    MPI_Aint addresses[2];
    MPI_Datatype inner;
    if (depth == MAX_TYPE_DEPTH || made.integers > 3 * MAX_AXES + 2) return false;
    PMPI_Type_get_contents(type, made.integers, made.addresses, 1, integers, addresses, &inner);
    PMPI_Type_get_extent_x(inner, &lower, &extent);
    bool fits = true;
    if (made.combiner == MPI_COMBINER_CONTIGUOUS) {
        fits = add_axis(found, integers[0], extent);
    } else if (made.combiner == MPI_COMBINER_VECTOR || made.combiner == MPI_COMBINER_HVECTOR) {
        int64_t stride = made.combiner == MPI_COMBINER_VECTOR ? integers[2] * extent : addresses[0];
        fits = add_axis(found, integers[0], stride) && add_axis(found, integers[1], extent);
    } else if (made.combiner == MPI_COMBINER_SUBARRAY) {
        fits = add_subarray(found, integers, extent);
    }
    fits = fits && goalc_add_strides(inner, found, depth + 1);
    if (combiner(inner) != MPI_COMBINER_NAMED) PMPI_Type_free(&inner);
    return fits;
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
    *layout = (struct layout){size, extent, true_lower, other_kind(type), size == extent && is_in_order(type, 0)};
}

/* It is repeated in reduction.rs. */
enum class { INVALID, LOGICAL_OP, LOCATION, USERS };

/* For an operation that is not arithmetic or bitwise. */
enum class goalc_classify(MPI_Op op) {
    if (!op || op == MPI_OP_NULL || op == MPI_REPLACE || op == MPI_NO_OP) return INVALID;
    if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR) return LOGICAL_OP;
    return op == MPI_MINLOC || op == MPI_MAXLOC ? LOCATION : USERS;
}

/* It is repeated in neighbourhood.rs. */
enum topology { NO_TOPOLOGY, GRID, GRAPH };

/* Gives the numbers of sources and of destinations and, unless the lists are null, their ranks in MPI's order. */
enum topology goalc_neighbours(MPI_Comm comm, int degrees[2], int *sources, int *destinations) {
    int kind, rank, count;
    PMPI_Topo_test(comm, &kind);
    PMPI_Comm_rank(comm, &rank);
    if (kind == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(comm, &degrees[0], &degrees[1], &count);
        int *weights = sources ? malloc((degrees[0] + degrees[1] + 1) * sizeof(int)) : NULL;
        if (sources) PMPI_Dist_graph_neighbors(comm, degrees[0], sources, weights, degrees[1], destinations, weights + degrees[0]);
        free(weights);
        return GRAPH;
    } else if (kind == MPI_GRAPH) {
        PMPI_Graph_neighbors_count(comm, rank, &count);
        if (sources) PMPI_Graph_neighbors(comm, rank, count, sources);
    } else if (kind == MPI_CART) {
        PMPI_Cartdim_get(comm, &count);
        for (int axis = 0; sources && axis < count; axis++) PMPI_Cart_shift(comm, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]);
        count *= 2;
    } else {
        return NO_TOPOLOGY;
    }
    degrees[0] = degrees[1] = count;
    for (int i = 0; sources && i < count; i++) destinations[i] = sources[i];
    return kind == MPI_CART ? GRID : GRAPH;
}

/* MPI forbids cancelling a collective. */
static int ignore_cancel(void *state, int is_complete) {
    (void)state, (void)is_complete;
    return MPI_SUCCESS;
}

#ifdef MPICH
static int (*_Atomic advance_queues)(void);

static int poll_request(void *state, MPI_Status *status) {
    (void)state, (void)status;
    /* MPICH polls such a request in a loop of its own, in which the program's messages would stall. */
    if (!advance_queues()) PMPI_Iprobe(0, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    return MPI_SUCCESS;
}

/* MPICH insists on this too, and calls it until the request is complete. */
static int wait_for_requests(int count, void **states, double timeout, MPI_Status *status) {
    (void)count, (void)states, (void)timeout;
    return poll_request(NULL, status);
}
#endif

/* Starts a generalized request. MPICH calls `advance` while the program waits for it, and Open MPI does so anyway. */
void goalc_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release, int (*advance)(void),
                         void *state, MPI_Request *request) {
#ifdef MPICH
    advance_queues = advance;
    PMPIX_Grequest_start(query, release, ignore_cancel, poll_request, wait_for_requests, state, request);
#else
    (void)advance;
    PMPI_Grequest_start(query, release, ignore_cancel, state, request);
#endif
}
