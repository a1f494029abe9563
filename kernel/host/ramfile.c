// SPDX-License-Identifier: GPL-2.0
/*
 * A guest's RAM as one sparse file whose offsets are physical addresses. It
 * maps real pages rather than bare frames, so that O_DIRECT can pin them.
 */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/pseudo_fs.h>
#include <linux/slab.h>
#include <linux/uio.h>

#include "../compat.h"
#include "ram.h"

#define RAM_FS_MAGIC 0x636b726d

static struct vfsmount *ram_mount;
static int ram_mount_count;

static vm_fault_t ram_fault(struct vm_fault *vmf)
{
	struct cokern_ram *ram = vmf->vma->vm_file->private_data;
	struct page *page;
	int ret = -EFAULT;

	down_read(&ram->lock);
	page = cokern_ram_page(ram, PFN_PHYS(vmf->pgoff));
	if (page)
		ret = vm_insert_page(vmf->vma, vmf->address, page);
	up_read(&ram->lock);

	/* EBUSY: another thread has mapped it. */
	return !ret || ret == -EBUSY ? VM_FAULT_NOPAGE : vmf_error(ret);
}

static const struct vm_operations_struct ram_vm_ops = {
	.fault = ram_fault,
};

static int ram_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vm_flags_set(vma, VM_MIXEDMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &ram_vm_ops;
	return 0;
}

/* The copy may fault on a mapping of this very file, so it runs without the lock. */
static struct page *ram_get_page(struct cokern_ram *ram, u64 address)
{
	struct page *page;

	down_read(&ram->lock);
	page = cokern_ram_page(ram, address);
	if (page)
		get_page(page);
	up_read(&ram->lock);
	return page;
}

static ssize_t ram_transfer(struct kiocb *iocb, struct iov_iter *iter)
{
	struct cokern_ram *ram = iocb->ki_filp->private_data;
	ssize_t done = 0;

	while (iov_iter_count(iter)) {
		size_t offset = offset_in_page(iocb->ki_pos);
		size_t size = min_t(size_t, PAGE_SIZE - offset, iov_iter_count(iter));
		struct page *page = ram_get_page(ram, iocb->ki_pos);
		size_t copied;

		if (!page)
			return done ?: -ENXIO;
		if (iov_iter_rw(iter) == WRITE)
			copied = copy_from_iter(page_address(page) + offset, size, iter);
		else
			copied = copy_to_iter(page_address(page) + offset, size, iter);
		put_page(page);

		iocb->ki_pos += copied;
		done += copied;
		if (copied < size)
			return done ?: -EFAULT;
		cond_resched();
	}
	return done;
}

static loff_t ram_llseek(struct file *file, loff_t offset, int whence)
{
	struct cokern_ram *ram = file->private_data;

	return fixed_size_llseek(file, offset, whence, READ_ONCE(ram->end));
}

static int ram_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct file_operations ram_fops = {
	.owner		= THIS_MODULE,
	.llseek		= ram_llseek,
	.read_iter	= ram_transfer,
	.write_iter	= ram_transfer,
	.mmap		= ram_mmap,
	.release	= ram_release,
};

static int ram_fs_init_context(struct fs_context *fc)
{
	return init_pseudo(fc, RAM_FS_MAGIC) ? 0 : -ENOMEM;
}

/* anon_inode_getfile() shares one inode, and unmapping needs one for each guest. */
static struct file_system_type ram_fs = {
	.name			= "cokern",
	.owner			= THIS_MODULE,
	.init_fs_context	= ram_fs_init_context,
	.kill_sb		= kill_anon_super,
};

static struct file *ram_file_alloc(void)
{
	struct inode *inode;
	struct file *file;
	int ret;

	ret = simple_pin_fs(&ram_fs, &ram_mount, &ram_mount_count);
	if (ret)
		return ERR_PTR(ret);

	inode = alloc_anon_inode(ram_mount->mnt_sb);
	if (IS_ERR(inode)) {
		file = ERR_CAST(inode);
	} else {
		file = alloc_file_pseudo(inode, ram_mount, "cokern-ram", O_RDWR | O_LARGEFILE,
					 &ram_fops);
		if (IS_ERR(file))
			iput(inode);
	}
	/* The file holds the mount from here on. */
	simple_release_fs(&ram_mount, &ram_mount_count);
	return file;
}

struct cokern_ram *cokern_ram_create(void)
{
	struct cokern_ram *ram;
	struct file *file;

	ram = kzalloc(sizeof(*ram), GFP_KERNEL);
	if (!ram)
		return ERR_PTR(-ENOMEM);
	file = ram_file_alloc();
	if (IS_ERR(file)) {
		kfree(ram);
		return ERR_CAST(file);
	}
	/* alloc_file_pseudo() takes no reference on the module, but fput() drops one. */
	__module_get(THIS_MODULE);

	init_rwsem(&ram->lock);
	xa_init(&ram->blocks);
	ram->file = file;
	file->private_data = ram;
	file->f_mode |= FMODE_PREAD | FMODE_PWRITE;
	return ram;
}

void cokern_ram_put(struct cokern_ram *ram)
{
	fput(ram->file);
}
