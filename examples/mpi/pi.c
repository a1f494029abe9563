// SPDX-License-Identifier: MIT OR Apache-2.0
/* Each rank integrates a part of pi. Nothing here knows of cokern. */
#include <mpi.h>
#include <stdio.h>

#define STEPS 1000000

int main(int argc, char **argv)
{
	char name[MPI_MAX_PROCESSOR_NAME];
	int rank, ranks, length;
	double part = 0, pi;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(name, &length);

	for (int step = rank; step < STEPS; step += ranks) {
		double x = (step + 0.5) / STEPS;

		part += 4 / (1 + x * x) / STEPS;
	}
	MPI_Allreduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	printf("rank %d of %d on %s adds %.3f to make %.9f\n", rank, ranks, name, part, pi);
	return MPI_Finalize();
}
