cpdef share_import_path()
