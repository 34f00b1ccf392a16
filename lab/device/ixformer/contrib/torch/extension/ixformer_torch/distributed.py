"""Where ixformer makes a group of its own from one of torch's."""


def create_ixformer_group_from_pg(group: object) -> object:
    return group
