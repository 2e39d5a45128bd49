! Every collective from Fortran, through the module named by BINDING.
#ifdef HANDLES_ARE_TYPES
#define HANDLE(name) type(name)
#else
#define HANDLE(name) integer
#endif
program collectives
  use BINDING
  implicit none
  integer :: rank, p, error, r, total, ones(16), places(16)
  integer, allocatable :: all(:), back(:)
  double precision :: x(3), y(3)
  integer :: bytes(16)
  logical :: any_odd
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Datatype) :: types(16)
  HANDLE(MPI_Comm) :: ring

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, p, error)
  allocate (all(p), back(p))
  ones = 1
  places = [(p - r, r=1, 16)]

  x = rank + 1
  error = -1
  call MPI_Allreduce(x, y, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(y /= p*(p + 1)/2)) error stop 'allreduce'
  call MPI_Allreduce(MPI_IN_PLACE, x, 3, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
  if (any(x /= p)) error stop 'allreduce in place'
  call MPI_Reduce(rank, total, 1, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD, error)
  call MPI_Bcast(total, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (total /= p*(p - 1)/2) error stop 'reduce and bcast'
  call MPI_Scan(ones, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (total /= rank + 1) error stop 'scan'
  call MPI_Exscan(ones, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (rank > 0 .and. total /= rank) error stop 'exscan'

  all(rank + 1) = rank
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  if (any(all /= [(r, r=0, p - 1)])) error stop 'allgather'
  call MPI_Alltoall(all, 1, MPI_INTEGER, back, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  if (any(back /= rank)) error stop 'alltoall'
  call MPI_Alltoallv(all, ones, places, MPI_INTEGER, back, ones, places, MPI_INTEGER, MPI_COMM_WORLD, error)
  if (any(back /= p - 1 - rank)) error stop 'alltoallv'
  call MPI_Reduce_scatter_block(all, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (total /= p*rank) error stop 'reduce_scatter_block'
  call MPI_Reduce_scatter(all, total, ones, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
  if (total /= rank) error stop 'reduce_scatter'
  call MPI_Allgatherv(rank, 1, MPI_INTEGER, all, ones, places, MPI_INTEGER, MPI_COMM_WORLD, error)
  if (any(all /= places(1:p))) error stop 'allgatherv'
  call MPI_Gather(rank, 1, MPI_INTEGER, all, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Scatterv(all, ones, places, MPI_INTEGER, total, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (total /= p - 1 - rank) error stop 'gather and scatterv'
  call MPI_Gatherv(rank, 1, MPI_INTEGER, all, ones, places, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Scatter(all, 1, MPI_INTEGER, total, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (total /= p - 1 - rank) error stop 'gatherv and scatter'
  call MPI_Allreduce(mod(rank, 2) == 1, any_odd, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, error)
  if (.not. any_odd) error stop 'logical or'

  all = rank
  types = MPI_INTEGER
  bytes = 4*places
  call MPI_Alltoallw(all, ones, bytes, types, back, ones, bytes, types, MPI_COMM_WORLD, error)
  if (any(back /= places(1:p))) error stop 'alltoallw'
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [p], [.true.], .false., ring, error)
  call MPI_Neighbor_allgather(rank, 1, MPI_INTEGER, back, 1, MPI_INTEGER, ring, error)
  if (any(back(1:2) /= modulo([rank - 1, rank + 1], p))) error stop 'neighbor_allgather'
  x = rank
  call MPI_Iallreduce(MPI_IN_PLACE, x, 3, MPI_DOUBLE_PRECISION, MPI_MAX, ring, requests(1), error)
  call MPI_Ibarrier(MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Barrier(ring, error)
  if (any(x /= p - 1)) error stop 'iallreduce'
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
